// One run, in the order of a user's questions: what to keep, the samples, the representation, and where it came from.
import { h, Picker, setChildren } from "../core/dom.js";
import { fileName, serviceDownload } from "../core/files.js";
import { Page } from "../core/page.js";
import { source } from "../core/source.js";
import { theme } from "../core/theme.js";
import { known, nearest, remembering } from "../core/values.js";
import { findingsPanel } from "../panels/checkpoints/findings.js";
import { provenancePanel } from "../panels/checkpoints/provenance.js";
import { scoresPanel } from "../panels/checkpoints/scores.js";
import { stepBar } from "../panels/checkpoints/step_bar.js";
import { transferPanel } from "../panels/checkpoints/transfer.js";
import { verdictPanel } from "../panels/checkpoints/verdict.js";
import { correlationsPanel } from "../panels/representation/correlations.js";
import { pairsPanel } from "../panels/representation/pairs.js";
import { signalPanel } from "../panels/representation/signal.js";
import { ckaPanel, spectrumPanel, unitsPanel } from "../panels/representation/structure.js";
import { changesPanel } from "../panels/samples/changes.js";
import { classesPanel } from "../panels/samples/classes.js";
import { confusionPanel } from "../panels/samples/confusion.js";
import { embeddingPanel } from "../panels/samples/embedding.js";
import { listPanel } from "../panels/samples/list.js";
import { mapPanel } from "../panels/samples/map.js";
import { samplePanel } from "../panels/samples/sample.js";
import { selectionBar } from "../panels/samples/selection_bar.js";
import { slicesPanel } from "../panels/samples/slices.js";
import { columnsAt } from "../samples/columns.js";
import { Samples } from "../samples/samples.js";
import { filtersIn, selecting, selectionOf } from "../samples/selection.js";

const KEYS =
  "← and → change the step, P plays, and B goes back to the best. Drag to lasso samples, with Shift to zoom.";

/** A new panel is one more entry here. Each takes the page, and gives its element. */
function panels(page) {
  const section = (title, ...rows) => h("section.part", h("h2.part-title", title), rows);
  const hasRows = page.info.probes.length > 0;
  return [
    h("div.row.opening", verdictPanel(page), findingsPanel(page)),
    stepBar(page, [page.probes.element, page.layers.element, selectionBar(page)]),
    h(
      "div.row.lead",
      h("div.stack", scoresPanel(page), transferPanel(page), mapPanel(page)),
      hasRows && embeddingPanel(page),
    ),
    hasRows && h("div.row.closing", listPanel(page), samplePanel(page)),
    hasRows && h("div.row.halves", confusionPanel(page), h("div.stack", classesPanel(page), slicesPanel(page))),
    hasRows && changesPanel(page),
    section(
      "The representation",
      signalPanel(page),
      correlationsPanel(page),
      hasRows && h("div.row.thirds", unitsPanel(page), spectrumPanel(page), ckaPanel(page)),
    ),
    h("div.row.closing", hasRows && pairsPanel(page), provenancePanel(page)),
    h("p.keys", KEYS),
  ];
}

export class RunPage extends Page {
  element = h("div", h("p.message", "Opening the run…"));
  probes = new Picker("Probe", (probe) => this.showProbe(probe), { labelled: true });
  layers = new Picker("Layer", (layer) => this.set({ layer, zoom: null }), { labelled: true });
  verdict = null;
  /** The table of the probe's samples, and its `columns` and `selection` at the selected step. */
  samples = null;
  columns = new Map();
  selection = null;
  /** Whether each sample was right on the other side of a comparison. */
  baseline = null;
  #isBuilt = false;
  #tables = new Map();
  #columnsAt = remembering((samples, step, baseline) => columnsAt(samples, step, baseline));
  #selectionOf = remembering((samples) => selectionOf(samples, this.columns, filtersIn(this.state)));

  constructor(state, name) {
    super(state, [name]);
    this.name = name;
    // Slow answers for panels further down must not hold up the first picture.
    this.topLoaded = new Promise((resolve) => Object.assign(this, { onTopLoaded: resolve }));
  }

  get tools() {
    const without = "with anonymous sample ids, and without previews or metadata";
    return [
      serviceDownload(
        "Save report",
        "report",
        { run: [this.name] },
        fileName([this.name], "html"),
        `One HTML file, ${without}`,
      ),
      serviceDownload(
        "Save run",
        "download",
        { run: this.name },
        fileName([this.name], "h5"),
        `With the heads, which are weights, ${without}`,
      ),
    ];
  }

  /** The options of a question about the probe and layer that are shown. */
  get choice() {
    return { run: this.name, probe: this.probe, layer: this.layer };
  }

  async load() {
    const info = await source.get("info", { run: this.name });
    if (!info.steps.length) {
      this.info = info;
      return this.#isBuilt || setChildren(this.element, h("p.message", `${this.name} has no steps yet.`));
    }
    const judged = source.get("verdict", { run: this.name }).then(
      (verdict) => ({ verdict, noVerdict: null }),
      (error) => ({ verdict: null, noVerdict: error.message }),
    );
    this.judged = judged.then((found) => Object.assign(this, found).refresh());
    // A report has its verdict at hand. A server may need a while, in which the rest is shown.
    if (!source.live) await this.judged;
    // Whoever watches the newest step goes on seeing the newest.
    const isAtEnd = this.getNumber("step") === this.steps.at(-1);
    Object.assign(this, { info, steps: info.steps, stepUnit: info.step_unit, revision: this.revision + 1 });
    this.#tables.clear();
    if (!this.#isBuilt) this.#build();
    if (isAtEnd && this.step !== this.steps.at(-1)) this.choose(this.steps.at(-1));
    else this.refresh();
  }

  #build() {
    this.#isBuilt = true;
    this.watch(
      () => [this.probe],
      (probe) => this.#showSamples(probe),
    );
    setChildren(this.element, panels(this));
  }

  derive() {
    if (!this.#isBuilt) return;
    const { info } = this;
    this.step = this.steps[nearest(this.steps, this.getNumber("step") ?? this.verdict?.step ?? this.steps.at(-1))];
    this.probe = this.probes.offer(this.heldProbes, this.get("probe") ?? info.default_probe);
    this.layer = this.layers.offer(this.heldLayers(this.probe), this.get("layer") ?? info.default_layer);
    if (this.samples?.probe !== this.probe) this.samples = null;
    const { samples } = this;
    const baseline = this.baseline?.samples === samples ? this.baseline : null;
    this.columns = samples ? this.#columnsAt(samples, this.step, baseline, samples.version, theme.dark) : new Map();
    const filters = filtersIn(this.state);
    // A step that changes none of the filtered columns leaves the selection, and all that follows it, as it is.
    const filtered = filters.map(([name]) => this.columns.get(name.slice("is.".length))?.values);
    this.selection = samples && this.#selectionOf(samples, samples.version, filters.join(), ...filtered);
  }

  get heldProbes() {
    return this.info.probes.map(({ name }) => name).filter((probe) => this.heldLayers(probe).length);
  }

  /** The layers of a probe that the run holds, and that a report includes. */
  heldLayers(probe) {
    const layers = this.info.probes.find(({ name }) => name === probe)?.layers ?? [];
    return layers.filter((layer) => source.offers("metrics", { run: this.name, probe, layer }));
  }

  /** Goes to a probe with none of the old one's selection, and then sets `more`. */
  showProbe(probe, more = {}) {
    const zoom = probe === this.probe ? {} : { zoom: null };
    this.set(selecting(this, { probe, sample: null, ...zoom, ...more }));
  }

  samplesOf(probe) {
    if (!this.#tables.has(probe)) this.#tables.set(probe, Samples.load(this, this.info, probe));
    return this.#tables.get(probe);
  }

  async #showSamples(probe) {
    const { revision } = this;
    const busy = h("i", { "aria-busy": "true", hidden: true });
    this.element.append(busy);
    const samples = probe && (await this.samplesOf(probe).catch(() => null));
    const loadParts = () => {
      const kept = this.judged.then(() => this.verdict?.step);
      return Promise.all([samples.loadHistory(kept), samples.loadPreviews(), kept.then(() => samples.loadAudit())]);
    };
    // A report has every part at hand, and is drawn once. A server's parts follow the first picture.
    if (samples && !source.live) await loadParts();
    if (samples && probe === this.probe && revision === this.revision) {
      this.samples = samples.inheriting(this.samples);
      this.refresh();
      if (source.live) await this.topLoaded.then(loadParts);
    } else if (!samples) {
      this.onTopLoaded();
    }
    busy.remove();
  }

  /** The place in the table of the sample that is open, or -1. */
  get opened() {
    return (known(this.getNumber("sample")) ? this.samples?.placeOfKey().get(this.getNumber("sample")) : null) ?? -1;
  }

  openSample(index, samples = this.samples) {
    const sample = samples.keys[index];
    if (samples === this.samples) this.set({ sample });
    else this.showProbe(samples.probe, { sample });
    document.getElementById("sample").scrollIntoView({ block: "nearest" });
  }
}
