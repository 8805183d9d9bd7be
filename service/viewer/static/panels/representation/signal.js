// One metric or series by step.
import { Card } from "../../core/card.js";
import { Picker } from "../../core/dom.js";
import { capital } from "../../core/format.js";
import { source } from "../../core/source.js";
import { theme } from "../../core/theme.js";
import { known } from "../../core/values.js";
import { Chart, curve, longTable, valueAxis, verdictMarks } from "../../figures/chart.js";
import { verdictCurve, wholeSeries } from "../checkpoints/scores.js";

export const FIRST_SIGNAL = "vovu";

/** Every curve that can be shown as a signal: the metrics, then the run's series. */
export async function fetchSignals({ info, choice }, onProgress) {
  const none = { rows: [], signals: {}, notes: [] };
  const table = info.probes.length ? await source.get("metrics", choice, onProgress) : none;
  const steps = table.rows.map((row) => row.step);
  const metrics = Object.entries(table.signals).map(([name, about]) => ({
    name,
    steps,
    values: table.rows.map((row) => row[name]),
    ...about,
  }));
  return { ...table, signals: [...metrics, ...info.series].filter((signal) => signal.values.some(known)) };
}

/** The curve that chose the step, unless it is a series that the page shows already. */
function evidence({ verdict, info }) {
  if (!verdict || verdict.confidence === "none" || info.series.some(({ name }) => name === verdict.evidence)) return [];
  const marked = verdict.estimated ? " It is an estimate, from training data alone." : "";
  return [
    {
      name: "verdict's evidence",
      ...verdictCurve(verdict),
      description: `The step was chosen by ${verdict.evidence}.${marked}`,
    },
  ];
}

export function signalPanel(page) {
  let shown = null;
  const chart = new Chart(page, "The chosen signal by step");
  const picker = new Picker("Signal", (signal) => page.set({ signal }));
  const table = async () => longTable(await wholeSeries(page.name, [shown]));
  const shows = () => [page.probe, page.layer, shown.name];
  const card = new Card(page, "signal", "Signal", {
    controls: picker.element,
    table,
    figure: chart,
    shows,
    later: true,
  });
  card.body.append(chart.element);

  function draw({ signals: measured, notes }) {
    const signals = [...measured, ...evidence(page)];
    if (!signals.length) return card.explain(notes.join(" ") || "This run has no signal.");
    const name = picker.offer(
      signals.map((signal) => signal.name),
      page.get("signal") ?? FIRST_SIGNAL,
    );
    shown = signals.find((signal) => signal.name === name);
    card.caption.textContent = shown.description + (shown.better ? ` ${capital(shown.better)} is better.` : "");
    const traces = [curve(name, shown.steps, shown.values, theme.signal)];
    return chart.draw(traces, {
      xaxis: chart.stepAxis(),
      yaxis: valueAxis(name, traces),
      ...verdictMarks(page.verdict),
    });
  }

  const load = (probe, layer) => card.load(`${probe} ${layer}`, (onProgress) => fetchSignals(page, onProgress), draw);
  page.watch(() => [page.probe, page.layer, page.verdict, page.get("signal")], load);
  return card.element;
}
