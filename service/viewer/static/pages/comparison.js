// Several runs, ranked and overlaid. A batch's index is this page without the overlays.
import { h, setChildren } from "../core/dom.js";
import { serviceDownload } from "../core/files.js";
import { Page } from "../core/page.js";
import { source } from "../core/source.js";
import { nearest } from "../core/values.js";
import { stepBar } from "../panels/checkpoints/step_bar.js";
import { agreementPanel } from "../panels/sweeps/agreement.js";
import { scoresOverlay, signalsOverlay } from "../panels/sweeps/overlays.js";
import { leaderPanel, rankingPanel } from "../panels/sweeps/ranking.js";

export class ComparisonPage extends Page {
  element = h("div", h("p.message", "Opening the runs…"));
  name = "runs";
  infos = [];
  /** The answer, or one that stands in for it with the reason. Null until either is there. */
  comparison = null;
  #isBuilt = false;

  get tools() {
    return serviceDownload(
      "Save report",
      "report",
      { run: this.names },
      "runs.html",
      "One HTML file, with anonymous sample ids",
    );
  }

  /** The step of the run that ranks first. */
  get verdict() {
    return this.comparison?.best ? { step: this.comparison.ranking[0].step, confidence: "none" } : null;
  }

  async load() {
    if (!source.isIndex) this.infos = await Promise.all(this.names.map((run) => source.get("info", { run })));
    this.steps = [...new Set(this.infos.flatMap((info) => info.steps))].sort((a, b) => a - b);
    const units = new Set(this.infos.map((info) => info.step_unit));
    this.stepUnit = units.size === 1 ? [...units][0] : "step";
    if (!this.#isBuilt) {
      this.#isBuilt = true;
      const mixed = `These runs count steps differently (${[...units].join(", ")}), so their curves do not line up.`;
      const overlays = this.steps.length > 0 && [
        stepBar(this),
        h("div.row.halves", scoresOverlay(this), signalsOverlay(this)),
        units.size > 1 && h("p.keys", mixed),
      ];
      setChildren(this.element, leaderPanel(this), rankingPanel(this), overlays, agreementPanel(this));
    }
    this.revision++;
    this.refresh();
    source
      .get("comparison", { run: this.names })
      .catch((error) => ({ ranking: [], agreement: [], summary: error.message }))
      .then((comparison) => Object.assign(this, { comparison }).refresh());
  }

  derive() {
    this.step = this.steps[nearest(this.steps, this.getNumber("step") ?? this.verdict?.step ?? this.steps.at(-1))];
  }
}
