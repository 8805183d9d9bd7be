// The served folder's runs, to open or to compare.
import { Card } from "../core/card.js";
import { button, count, dataTable, h, known, plural, setChildren } from "../core/dom.js";
import { Page } from "../core/page.js";
import { source } from "../core/source.js";
import { runLink } from "./comparison.js";

const RUNS_A_PAGE = 100;

export class ListPage extends Page {
  #search = "";
  #offset = 0;
  #ticked = new Set();

  constructor() {
    super();
    const oninput = ({ target }) => {
      [this.#search, this.#offset] = [target.value, 0];
      this.open();
    };
    const onCompare = () => (location.hash = new URLSearchParams([...this.#ticked].map((name) => ["run", name])));
    this.compare = button("Compare", onCompare, { disabled: true });
    const search = h("input", { type: "search", placeholder: "Find a run", "aria-label": "Find a run", oninput });
    this.card = new Card(this, "runs", "Runs", { controls: [search, this.compare] });
    this.card.caption.textContent = "Open a run, or tick several to rank and overlay them.";
    this.element = h("div.listing", this.card.element);
    this.poll(() => this.open());
  }

  open() {
    const parameters = { search: this.#search, offset: this.#offset, limit: RUNS_A_PAGE };
    return this.card.load("runs", () => source.fresh("runs", parameters), (listing) => this.#draw(listing));
  }

  #tick(name, ticked) {
    this.#ticked[ticked ? "add" : "delete"](name);
    this.compare.disabled = this.#ticked.size < 2;
    this.compare.textContent = this.#ticked.size < 2 ? "Compare" : `Compare ${this.#ticked.size}`;
  }

  #draw({ total, runs }) {
    if (!total) return this.card.explain(this.#search ? "No run has such a name." : "This folder holds no run yet.");
    const listed = JSON.stringify([total, runs]);
    if (listed === this.listed) return;
    this.listed = listed;
    const box = ({ name, error }) =>
      !error && h("input", { type: "checkbox", "aria-label": `Compare ${name}`, checked: this.#ticked.has(name), onchange: ({ target }) => this.#tick(name, target.checked) });
    const columns = [
      ["", box],
      ["Run", (run) => (run.error ? [run.name, h("small", run.error)] : runLink(run.name))],
      ["Model", (run) => run.model, { optional: true }],
      ["Probes", (run) => run.probes?.join(", "), { optional: true }],
      ["Steps", (run) => run.steps, { numeric: true }],
      ["Latest", (run) => known(run.last_step) && `${run.step_unit} ${run.last_step}`, { numeric: true }],
      ["", (run) => run.closed === false && h("span.badge", { "data-tone": "good", title: "A writer has it open, or was stopped" }, "Open"), { optional: true }],
    ];
    const turn = (by) => () => ((this.#offset += by * RUNS_A_PAGE), this.open());
    setChildren(this.card.body, dataTable(columns, runs));
    setChildren(
      this.card.foot,
      h("span.remark", total > RUNS_A_PAGE && `${count(this.#offset + 1)} to ${count(this.#offset + runs.length)} of `, plural(total, "run")),
      this.#offset > 0 && button("Previous", turn(-1)),
      this.#offset + RUNS_A_PAGE < total && button("Next", turn(1)),
    );
  }
}
