// The served folder's runs, to open or to compare.
import { addressOf } from "../core/address.js";
import { Card } from "../core/card.js";
import { button, h, searchBox, setChildren } from "../core/dom.js";
import { Page } from "../core/page.js";
import { source } from "../core/source.js";
import { dataTable, pager } from "../core/table.js";
import { known } from "../core/values.js";

const RUNS_A_PAGE = 100;

export const runLink = (name) => h("a", { href: addressOf({ run: name }), "data-key": `open ${name}` }, name);

export class ListPage extends Page {
  #listed = null;

  constructor(state) {
    super(state, []);
    const onCompare = () => location.assign(addressOf(this.#ticked.map((name) => ["run", name])));
    this.compare = button("Compare", onCompare, { disabled: true });
    this.card = new Card(this, "runs", "Runs", { controls: [searchBox(this, "q", "Find a run"), this.compare] });
    this.card.caption.textContent = "Open a run, or tick several to rank and overlay them.";
    this.element = h("div.listing", this.card.element);
    this.watch(
      () => [this.get("q"), this.get("from")],
      () =>
        this.revision &&
        this.card.load(
          "runs",
          () => this.#fetch(),
          (listing) => this.#draw(listing),
        ),
    );
    this.watch(
      () => [this.#ticked.length],
      (ticked) =>
        Object.assign(this.compare, {
          disabled: ticked < 2,
          textContent: ticked < 2 ? "Compare" : `Compare ${ticked}`,
        }),
    );
  }

  get #ticked() {
    return this.state.getAll("tick");
  }

  async hasChanged() {
    return JSON.stringify(await this.#fetch()) !== this.#listed;
  }

  load() {
    this.revision++;
    this.refresh();
  }

  /** A page of the list, and the ticked runs that can no longer be compared. */
  async #fetch() {
    const ask = (offset) => source.fresh("runs", { search: this.get("q"), offset, limit: RUNS_A_PAGE });
    const asked = Math.max(0, Math.floor(this.getNumber("from")));
    const first = await ask(asked);
    const listing = asked && !first.runs.length ? { ...(await ask(0)), offset: 0 } : { ...first, offset: asked };
    const lineOf = (name) =>
      listing.runs.find((run) => run.name === name) ??
      source.fresh("status", { run: name }).catch(({ status }) => ({ name, error: status === 404 }));
    const lines = await Promise.all(this.#ticked.map(lineOf));
    return { ...listing, lost: lines.filter(({ error }) => error).map(({ name }) => name) };
  }

  #box({ name, error }) {
    const onchange = ({ target }) =>
      this.set({ tick: [...this.#ticked.filter((each) => each !== name), target.checked ? name : null] });
    const attributes = { type: "checkbox", "aria-label": `Compare ${name}`, "data-key": `tick ${name}`, onchange };
    return !error && h("input", { ...attributes, checked: this.#ticked.includes(name) });
  }

  adopt(state) {
    this.revision++; // the boxes are drawn with the list
    super.adopt(state);
  }

  #draw(listing) {
    const { total, runs, offset, lost } = listing;
    this.#listed = JSON.stringify(listing);
    if (lost.length) this.set({ tick: this.#ticked.filter((name) => !lost.includes(name)) });
    if (!total) return this.card.explain(this.get("q") ? "No run has such a name." : "This folder holds no run yet.");
    const open = h("span.badge", { "data-tone": "good", title: "A writer has it open, or was stopped" }, "Open");
    const columns = [
      { title: "", cell: (run) => this.#box(run) },
      { title: "Run", cell: (run) => (run.error ? [run.name, h("small", run.error)] : runLink(run.name)) },
      { title: "Model", cell: (run) => run.model, optional: true },
      { title: "Probes", cell: (run) => run.probes?.join(", "), optional: true },
      { title: "Steps", cell: (run) => run.steps, numeric: true },
      { title: "Latest", cell: (run) => known(run.last_step) && `${run.step_unit} ${run.last_step}`, numeric: true },
      { title: "", cell: (run) => run.closed === false && open.cloneNode(true), optional: true },
    ];
    setChildren(this.card.body, dataTable(columns, runs));
    setChildren(
      this.card.foot,
      pager(offset, RUNS_A_PAGE, total, "run", (from) => this.set({ from: from || null })),
    );
  }
}
