// The one data source. A server and a report answer the same questions: `get(view, {run, ...options})`.
import { h, known, nearest } from "./dom.js";

class ServedSource {
  live = true;
  #answers = new Map();

  async get(view, parameters, onProgress) {
    const address = this.address(view, parameters);
    if (!this.#answers.has(address)) {
      const answer = this.fetch(address, onProgress).then((response) => response.json());
      this.#answers.set(address, answer);
      answer.catch(() => this.#answers.delete(address));
    }
    return this.#answers.get(address);
  }

  async fresh(view, parameters) {
    return (await this.fetch(this.address(view, parameters))).json();
  }

  forget() {
    this.#answers.clear();
  }

  address(view, { run, ...options }) {
    const single = typeof run === "string";
    const query = new URLSearchParams([
      ...(single ? [] : (run ?? []).map((name) => ["run", name])),
      ...Object.entries(options).filter(([, value]) => known(value)),
      ["wait", "0.5"],
    ]);
    return `api/${single ? `runs/${run.split("/").map(encodeURIComponent).join("/")}/` : ""}${view}?${query}`;
  }

  /** Follows a job to its answer. */
  async fetch(address, onProgress = () => {}) {
    for (;;) {
      const response = await fetch(address).catch(() => Promise.reject(new Error("The service cannot be reached.")));
      if (response.status === 429) {
        await new Promise((resume) => setTimeout(resume, 2000));
      } else if (response.status === 202) {
        const job = await response.json();
        onProgress(job.progress);
        address = `.${job.result}?wait=0.5`;
      } else if (response.ok) {
        return response;
      } else {
        throw new Error((await response.json().catch(() => ({}))).detail ?? `The service answered ${response.status}.`);
      }
    }
  }

  loadPlotly() {
    return new Promise((onload, reject) => {
      const onerror = () => reject(new Error("The service cannot be reached."));
      document.head.append(h("script", { src: "static/plotly.js", onload, onerror }));
    });
  }

  offers() {
    return true;
  }

  nearestStep(view, parameters, step) {
    return step;
  }
}

class ReportSource {
  live = false;

  constructor(index) {
    Object.assign(this, index); // title, runs and entries
  }

  #matching(view, parameters) {
    const same = (entry) => ([name, value]) => !known(value) || String(entry.parameters[name]) === String(value);
    return this.entries.filter((entry) => entry.view === view && Object.entries(parameters).every(same(entry)));
  }

  async get(view, parameters) {
    const [entry] = this.#matching(view, parameters);
    if (!entry) throw new Error("This report does not include that.");
    if (entry.error) throw new Error(entry.error);
    return (entry.answer ??= this.#read(entry.id).json());
  }

  async loadPlotly() {
    document.head.append(h("script", await this.#read("plotly").text()));
  }

  #read(id) {
    const element = document.getElementById(id);
    if (element.type === "application/json") return new Response(element.textContent);
    const text = atob(element.textContent);
    const bytes = new Uint8Array(text.length);
    for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
  }

  offers(view, parameters) {
    return this.#matching(view, parameters).length > 0;
  }

  nearestStep(view, parameters, step) {
    const steps = this.#matching(view, parameters).map((entry) => entry.parameters.step);
    return steps[nearest(steps, step)];
  }
}

const reportIndex = document.getElementById("report-index");
export const source = reportIndex ? new ReportSource(JSON.parse(reportIndex.textContent)) : new ServedSource();
