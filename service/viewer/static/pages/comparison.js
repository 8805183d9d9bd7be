// Several runs, ranked and overlaid.
import { Card } from "../core/card.js";
import { dataTable, fixed, h, nearest, notesList, NOTHING, number, Picker, plural, pValue, setChildren } from "../core/dom.js";
import { Page, serviceDownload } from "../core/page.js";
import { source } from "../core/source.js";
import { theme } from "../core/theme.js";
import { Chart, curve, valueAxis } from "../figures/chart.js";
import { swatch } from "../figures/colouring.js";
import { fetchSignals, longTable, scoreSeries, valueAt } from "../panels/curves.js";
import { stepBar } from "../panels/step_bar.js";
import { stateBadge } from "../panels/verdict.js";

const runAddress = (name) => `#${new URLSearchParams({ run: name })}`;
export const runLink = (name) => h("a", { href: runAddress(name) }, name);
const RUN_DASHES = ["solid", "dash", "dot", "dashdot"];

export class ComparisonPage extends Page {
  fileName = "runs";

  constructor(names) {
    super();
    this.names = names;
    this.element = h("div", h("p.message", "Opening the runs…"));
  }

  get tools() {
    return serviceDownload("Save report", "report", { run: this.names }, "runs.html", "One HTML file, with opaque sample ids");
  }

  async open() {
    await this.#load();
    this.follow(() => this.infos, () => this.#load());
  }

  async #load() {
    this.infos = await Promise.all(this.names.map((run) => source.get("info", { run })));
    this.steps = [...new Set(this.infos.flatMap((info) => info.steps))].sort((a, b) => a - b);
    const units = new Set(this.infos.map((info) => info.step_unit));
    this.stepUnit = units.size === 1 ? [...units][0] : "step";
    if (!this.hero) {
      this.hero = h("section.hero", { id: "verdict" }, h("h1", "Ranking the runs…"));
      const overlays = h("div.row.halves", this.#overlay("scores", "Scores"), this.#overlay("signals", "Signals"));
      const mixed = units.size > 1 && h("p.keys", `These runs count steps differently (${[...units].join(", ")}), so their curves do not line up.`);
      setChildren(this.element, this.hero, this.#ranking(), stepBar(this), overlays, mixed, this.#agreement());
    }
    this.step = this.steps[nearest(this.steps, this.step ?? this.steps.at(-1) ?? 0)];
    this.emit("data");
    this.emit("step");
  }

  #comparison = (onProgress) => source.get("comparison", { run: this.names }, onProgress);

  #ranking() {
    let rows = [];
    const card = new Card(this, "ranking", "Ranking", { table: () => rows });
    card.caption.textContent = "Each run is judged at its own best step. Open one for its embedding and signals.";
    const about = h("p.about", h("b", source.title ?? plural(this.names.length, "run")));
    const fetchRanking = (onProgress) => this.#comparison(onProgress).catch((error) => ({ ranking: [], summary: error.message }));
    const render = ({ ranking, best, summary, notes }) => {
      // A run that could not be judged is still listed, so that it can be opened.
      rows = [...ranking, ...this.names.filter((run) => !ranking.some((row) => row.run === run)).map((run) => ({ run }))];
      const title = best ? `${best} ranks first` : "These runs cannot be ranked";
      setChildren(this.hero, h("div.words", about, h("h1", title), h("p.summary", summary), notesList(notes)));
      const plain = ["run", "rank", "step", "checkpoint", "state", "confidence"];
      const scores = Object.keys(rows[0]).filter((name) => !plain.includes(name));
      const columns = [
        ["Rank", (row) => row.rank ?? NOTHING],
        ["Run", (row) => [swatch([theme.colour(this.names.indexOf(row.run)), 0]), runLink(row.run)]],
        ["State", (row) => row.state && stateBadge(row.state), { optional: true }],
        ["Confidence", (row) => row.confidence, { optional: true }],
        ["Keep", (row) => row.step, { numeric: true }],
        ...scores.map((name) => [name, (row) => number(row[name]), { numeric: true }]),
      ];
      setChildren(card.body, dataTable(columns, rows));
      if (best && !this.touched) this.show(rows[0].step);
    };
    this.on("data", () => card.load("ranking", fetchRanking, render));
    return card.element;
  }

  #agreement() {
    let [rows, describe] = [[], null];
    const card = new Card(this, "agreement", "Which signals would have ranked the runs rightly", { table: () => rows });
    card.caption.textContent = "Kendall's tau between each signal's order of the runs and the test score's: 1 is the same order.";
    const columns = [
      ["Signal", (row) => [h("b", row.signal), h("small", describe(row.signal))]],
      ["Tau", (row) => fixed(row.tau), { numeric: true }],
      ["p", (row) => pValue(row.p_adjusted), { numeric: true, hint: "Allows for the number of signals" }],
      ["Runs", (row) => row.runs, { numeric: true }],
    ];
    const render = ({ agreement, descriptions }) => {
      rows = agreement;
      describe = (name) => descriptions[name] ?? this.infos.flatMap((info) => info.series).find((series) => series.name === name)?.description;
      card.element.hidden = !rows.length;
      setChildren(card.body, dataTable(columns, rows));
    };
    card.element.hidden = true;
    this.on("data", () => card.load("agreement", (onProgress) => this.#comparison(onProgress).catch(() => ({ agreement: [] })), render));
    return card.element;
  }

  /** Each run's main series of each role, under one name whatever its framework called it. */
  async #scores(info) {
    const roles = ["test", "validation", "train"];
    return ["loss", "accuracy"].flatMap((kind) =>
      roles.flatMap((role) => scoreSeries(info, kind).filter((series) => series.role === role).slice(0, 1).map((series) => ({ ...series, name: `${role} ${kind}` }))),
    );
  }

  async #signals(info, onProgress) {
    // A report may have been told to leave the default probe out. It then gives the first that it holds.
    const usual = { run: info.name, probe: info.default_probe, layer: info.default_layer };
    const choice = source.offers("metrics", usual) ? usual : { run: info.name };
    return fetchSignals({ info, choice }, onProgress).then(({ signals }) => signals, () => []);
  }

  #overlay(id, title) {
    let [wanted, shown] = [id === "signals" ? "vovu" : "test loss", []];
    const chart = new Chart(this, `${title} of each run by step`);
    const picker = new Picker(title, (name) => ((wanted = name), load()));
    const card = new Card(this, id, title, { controls: picker.element, table: () => longTable(shown), figure: chart });
    card.body.append(chart.element);
    const fetchCurves = async (onProgress) => {
      const curves = [];
      // In turn, so that a hundred runs do not fill the service's queue.
      for (const info of this.infos) {
        curves.push(await (id === "signals" ? this.#signals(info) : this.#scores(info)));
        onProgress(curves.length / this.infos.length);
      }
      return [curves, await this.#comparison().then(({ ranking }) => ranking, () => [])];
    };
    const render = ([curves, ranking]) => {
      const name = picker.offer([...new Set(curves.flat().map((each) => each.name))].map((each) => [each, each]), wanted);
      if (!name) return card.explain(`These runs have no ${id}.`);
      shown = curves.flatMap((all, index) => all.filter((each) => each.name === name).map((each) => ({ ...each, index, name: this.names[index] })));
      card.caption.textContent = `${id === "signals" ? shown[0].description : `The ${name} of each run.`} A dot marks the step to keep.`;
      const dash = (index) => RUN_DASHES[Math.floor(index / theme.palette.length) % RUN_DASHES.length];
      const lines = shown.map(({ name, steps, values, index }) => curve(name, steps, values, theme.colour(index), { mode: "lines", line: { dash: dash(index) } }));
      const kept = shown.map((each) => ranking.find((row) => row.run === each.name)?.step);
      const marker = { size: 10, color: shown.map(({ index }) => theme.colour(index)), line: { color: theme.surface, width: 2 } };
      const dots = { x: kept, y: shown.map((each, index) => valueAt(each, kept[index])), mode: "markers", marker, hoverinfo: "skip", showlegend: false };
      return chart.draw([...lines, dots], { xaxis: chart.stepAxis(), yaxis: valueAxis(lines), showlegend: lines.length <= 12 });
    };
    const load = () => card.load(id, fetchCurves, render);
    this.on("data", load);
    return card.element;
  }
}
