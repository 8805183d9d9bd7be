// The one data source. A server and a report answer the same questions: `get(view, {run, ...options})`.
import { h } from "./dom.js";
import { known, nearest } from "./values.js";

const QUEUE_FULL_MILLISECONDS = 2000;
const LOST = new Set([0, 401, 502, 503, 504]);

/** An answer that cannot be had, as against a fault of the viewer. Status 0 is no reply at all. */
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

class ServedSource {
  live = true;
  /** Whether a request has failed in a way that a later one may not. */
  hasMissed = false;
  #answers = new Map();
  #partial = new Map(); // the text of answers that met damage, which may since have been mended

  get(view, parameters, onProgress) {
    const address = this.address(view, parameters);
    if (!this.#answers.has(address)) {
      const answer = this.#read(address, onProgress);
      this.#answers.set(address, answer);
      answer.catch(() => this.#answers.delete(address));
    }
    return this.#answers.get(address);
  }

  async #read(address, onProgress) {
    const response = await this.#reply(address, onProgress);
    if (response.headers.has("Penult-Partial")) this.#partial.set(address, await response.clone().text());
    return (await accepted(response)).json();
  }

  async fresh(view, parameters) {
    return (await this.fetch(this.address(view, parameters))).json();
  }

  /** Whether the first answer that met damage would now be another. */
  async isMended() {
    const [[address, text] = []] = this.#partial;
    return Boolean(address) && (await (await this.#reply(address)).text()) !== text;
  }

  forget() {
    this.#answers.clear();
    this.#partial.clear();
    this.hasMissed = false;
  }

  address(view, { run, ...options }) {
    const isOfOne = typeof run === "string";
    const given = Object.entries(isOfOne ? options : { run, ...options }).filter(([, value]) => known(value));
    const query = new URLSearchParams(given.flatMap(([name, value]) => [value].flat().map((each) => [name, each])));
    query.set("wait", "0.5");
    return `api/${isOfOne ? `runs/${run.split("/").map(encodeURIComponent).join("/")}/` : ""}${view}?${query}`;
  }

  async fetch(address, onProgress) {
    return accepted(await this.#reply(address, onProgress));
  }

  /** Follows a job to its end. */
  async #reply(first, onProgress) {
    for (let address = first; ; ) {
      const response = await fetch(address).catch(() => Response.error());
      this.hasMissed ||= LOST.has(response.status);
      if (response.status === 429) {
        await pause(QUEUE_FULL_MILLISECONDS);
      } else if (response.status === 202) {
        const job = await response.json();
        onProgress?.(job.progress);
        address = `.${job.result}?wait=0.5`;
      } else if (response.status === 404 && address !== first) {
        address = first; // the service has restarted, and lost the job
      } else {
        return response;
      }
    }
  }

  loadPlotly() {
    return new Promise((onload, reject) => {
      const onerror = () => {
        this.hasMissed = true;
        reject(new Refusal("The service cannot be reached.", 0));
      };
      document.head.append(h("script", { src: "static/plotly.js", onload, onerror }));
    });
  }

  offers() {
    return true;
  }

  nearestStep(_view, _parameters, step) {
    return step;
  }
}

async function accepted(response) {
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Refusal(detail ?? "The service cannot be reached.", response.status);
}

class ReportSource {
  live = false;

  constructor(index) {
    Object.assign(this, index); // title, runs and entries
  }

  #matching(view, parameters) {
    const asked = Object.entries(parameters).filter(([, value]) => known(value));
    const fits = (entry) => asked.every(([name, value]) => String(entry.parameters[name]) === String(value));
    return this.entries.filter((entry) => entry.view === view && fits(entry));
  }

  async get(view, parameters) {
    const [entry] = this.#matching(view, parameters);
    if (!entry || entry.error) throw new Refusal(entry?.error ?? "This report does not include that.");
    entry.answer ??= this.#read(entry.id).json();
    return entry.answer;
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

/** The answer, or null where the run has none. A report is not asked for what it does not hold. */
export function answerOrNull(view, parameters, onProgress) {
  return source.get(view, parameters, onProgress).catch((error) => {
    if (!(error instanceof Refusal)) throw error;
    return null;
  });
}
