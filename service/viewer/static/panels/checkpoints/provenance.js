// Where the run came from, and what the selected step is.
import { Card } from "../../core/card.js";
import { h, setChildren } from "../../core/dom.js";
import { plural } from "../../core/format.js";
import { known } from "../../core/values.js";

const joined = (...parts) => parts.filter(Boolean).join(", ");
const spelled = (values = {}) => joined(...Object.entries(values).map(([name, value]) => `${name} ${value}`));

function probeFact({ name, rows, role, role_assumed: isAssumed, task, loss }) {
  return [`Probe ${name}`, joined(plural(rows, "row"), `${role}${isAssumed ? " (assumed)" : ""} data`, task, loss)];
}

function layerFact({ name, units, module, side, pooling }) {
  return [`Layer ${name}`, joined(plural(units, "unit"), module && `${side} of ${module}`, pooling)];
}

export function provenancePanel(page) {
  let facts = [];
  const table = () => facts.map(([name, value]) => ({ name, value }));
  const card = new Card(page, "provenance", "Provenance", { table, shows: () => [`${page.stepUnit} ${page.step}`] });

  function draw(step, samples) {
    const { provenance: origin, probes, layers, step_info: stepInfo, superseded_steps: rewinds } = page.info;
    const now = stepInfo[page.steps.indexOf(step)];
    facts = [
      ["Selected", joined(`${page.stepUnit} ${step}`, known(now.updates) && plural(now.updates, "update"))],
      ["Checkpoint", now.checkpoint],
      ["Weights' fingerprint", now.fingerprint],
      ["Model", joined(origin.model, origin.parameters && plural(origin.parameters, "parameter"))],
      ["Written by", origin.source],
      ["Weights", origin.weights],
      ...probes.map(probeFact),
      ...layers.map(layerFact),
      ["Superseded", rewinds.flat().length > 0 && `${plural(rewinds.flat().length, "step")}, by restarts`],
      ["Preprocessing", spelled(origin.preprocessing)],
      ...Object.entries(origin.settings ?? {}).map(([name, value]) => [name, known(value) && String(value)]),
      ["Versions", spelled(origin.versions)],
      ["Sample ids", samples?.ids_replaced && "replaced by anonymous numbers"],
    ].filter(([, value]) => value);
    const line = ([name, value]) => h("tr", h("th", { scope: "row" }, name), h("td", value));
    setChildren(card.body, h("table.facts", facts.map(line)));
  }

  card.watchInView(() => [page.step, page.samples], draw);
  return card.element;
}
