// One run: the verdict, then every panel at one selected step.
import { h, nearest, Picker, setChildren } from "../core/dom.js";
import { Page, serviceDownload } from "../core/page.js";
import { source } from "../core/source.js";
import { correlationPanel } from "../panels/correlations.js";
import { lossPanel, signalPanel } from "../panels/curves.js";
import { embeddingPanel } from "../panels/embedding.js";
import { pairsPanel } from "../panels/pairs.js";
import { provenancePanel } from "../panels/provenance.js";
import { stepBar } from "../panels/step_bar.js";
import { ckaPanel, spectrumPanel, unitsPanel } from "../panels/structure.js";
import { verdictPanel } from "../panels/verdict.js";

/** The layers of a probe that the run holds, and that a report includes. */
function heldLayers(info, probe) {
  const layers = info.probes.find(({ name }) => name === probe)?.layers ?? [];
  return layers.filter((layer) => source.offers("samples", { run: info.name, probe, layer }));
}

export class RunPage extends Page {
  signal = "vovu";

  constructor(name) {
    super();
    this.name = name;
    this.fileName = name.replace(/\.(zarr|h5|hdf5)$/, "");
    this.choice = { run: name };
    this.probes = new Picker("Probe", (probe) => this.#pick({ probe }), { labelled: true });
    this.layers = new Picker("Layer", (layer) => this.#pick({ layer }), { labelled: true });
    this.element = h("div", h("p.message", "Opening the run…"));
  }

  get choiceKey() {
    return JSON.stringify(this.choice);
  }

  get tools() {
    return [
      serviceDownload("Save report", "report", { run: [this.name] }, `${this.fileName}.html`, "One HTML file, with opaque sample ids"),
      serviceDownload("Save run", "download", { run: this.name }, `${this.fileName}.h5`, "With opaque sample ids, and with the heads, which are model weights"),
    ];
  }

  async open() {
    await this.#load();
    this.follow(() => [this.info], () => this.#load());
  }

  async #load() {
    const isAtEnd = this.touched && this.step === this.steps.at(-1);
    const info = await source.get("info", { run: this.name });
    if (!info.steps.length) {
      Object.assign(this, { info, isBuilt: false });
      return setChildren(this.element, h("p.message", `${this.name} has no steps yet.`));
    }
    const verdict = source.get("verdict", { run: this.name }).then((found) => [found], (error) => [null, error.message]);
    // A report has its verdict at hand. A server may need a while, in which the rest is shown.
    if (!source.live) [this.verdict, this.noVerdict] = await verdict;
    Object.assign(this, { info, steps: info.steps, stepUnit: info.step_unit });
    if (!this.isBuilt) this.#build();
    if (isAtEnd) this.step = this.steps.at(-1); // whoever watches the newest step goes on seeing the newest
    const refresh = () => {
      const wanted = this.touched ? this.step : (this.verdict?.step ?? this.steps.at(-1));
      this.step = this.steps[nearest(this.steps, wanted)];
      this.#pick({});
    };
    refresh();
    if (!source.live) return;
    [this.verdict, this.noVerdict] = await verdict;
    refresh();
  }

  #pick(change) {
    const { info } = this;
    const wanted = { probe: info.default_probe, layer: info.default_layer, ...this.choice, ...change };
    const options = (names) => names.map((name) => [name, name]);
    const probes = info.probes.map(({ name }) => name).filter((probe) => heldLayers(info, probe).length);
    const probe = this.probes.offer(options(probes), wanted.probe);
    const layer = this.layers.offer(options(heldLayers(info, probe)), wanted.layer);
    this.choice = { run: this.name, probe, layer };
    this.emit("data");
    this.emit("step");
  }

  #build() {
    this.isBuilt = true;
    const hasRows = this.info.probes.length > 0;
    setChildren(
      this.element,
      verdictPanel(this),
      stepBar(this, [this.probes.element, this.layers.element]),
      h("div.row.lead", h("div.stack", lossPanel(this), signalPanel(this)), hasRows && embeddingPanel(this)),
      correlationPanel(this),
      hasRows && h("div.row.thirds", unitsPanel(this), spectrumPanel(this), ckaPanel(this)),
      h("div.row.closing", hasRows && pairsPanel(this), provenancePanel(this)),
      h("p.keys", "← and → change the step, P plays, and B goes back to the best. Drag over the embedding to zoom."),
    );
  }
}
