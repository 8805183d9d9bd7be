// Where the run came from, and what the selected step is.
import { Card } from "../core/card.js";
import { h, known, plural, setChildren } from "../core/dom.js";
import { source } from "../core/source.js";

export function provenancePanel(page) {
  let facts = [];
  const card = new Card(page, "provenance", "Provenance", { table: () => facts.map(([name, value]) => ({ name, value })) });
  const joined = (...parts) => parts.filter(Boolean).join(", ");
  const pairs = (values = {}) => Object.entries(values).map(([name, value]) => `${name} ${value}`).join(", ");

  function draw() {
    const { provenance: origin, probes, layers, step_info: stepInfo, superseded_steps: rewinds } = page.info;
    const now = stepInfo[page.steps.indexOf(page.step)];
    const role = (probe) => `${probe.role}${probe.role_assumed ? " (assumed)" : ""} data`;
    facts = [
      ["Selected", joined(`${page.stepUnit} ${page.step}`, known(now.updates) && plural(now.updates, "update"))],
      ["Checkpoint", now.checkpoint],
      ["Weights' fingerprint", now.fingerprint],
      ["Model", joined(origin.model, origin.parameters && plural(origin.parameters, "parameter"))],
      ["Written by", origin.source],
      ["Weights", origin.weights],
      ...probes.map((probe) => [`Probe ${probe.name}`, joined(plural(probe.rows, "row"), role(probe), probe.task, probe.loss)]),
      ...layers.map((layer) => [`Layer ${layer.name}`, joined(plural(layer.units, "unit"), layer.module && `${layer.side} of ${layer.module}`, layer.pooling)]),
      ["Superseded", rewinds.flat().length > 0 && `${plural(rewinds.flat().length, "step")}, by restarts`],
      ["Preprocessing", pairs(origin.preprocessing)],
      ...Object.entries(origin.settings ?? {}).map(([name, value]) => [name, known(value) && String(value)]),
      ["Versions", pairs(origin.versions)],
      ["Sample ids", !source.live && (source.keep_ids ? "as recorded" : "replaced by opaque numbers")],
    ].filter(([, value]) => value);
    setChildren(card.body, h("table.facts", facts.map(([name, value]) => h("tr", h("th", { scope: "row" }, name), h("td", value)))));
  }

  page.on("step", draw);
  return card.element;
}
