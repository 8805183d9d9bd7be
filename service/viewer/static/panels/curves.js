// The losses, and below them one signal on the same steps.
import { Card } from "../core/card.js";
import { capital, h, known, number, Picker, setChildren } from "../core/dom.js";
import { source } from "../core/source.js";
import { theme } from "../core/theme.js";
import { axis, Chart, curve, valueAxis, verdictMarks } from "../figures/chart.js";

const ROLE_DASHES = ["solid", "dot", "dash"];

export function scoreSeries(info, kind) {
  return info.series.filter((series) => series.kind === kind && series.role !== "perturbed");
}

export function longTable(curves) {
  return curves.flatMap(({ name, steps, values }) => steps.map((step, index) => ({ series: name, step, value: values[index] })));
}

export function valueAt(signal, step) {
  return signal.values[signal.steps.indexOf(step)];
}

export function lossPanel(page) {
  let kind = "loss";
  let shown = [];
  const chart = new Chart(page, "Loss or accuracy by step");
  const picker = new Picker("Score", (value) => ((kind = value), draw()));
  const card = new Card(page, "loss", "Scores", { controls: picker.element, table: () => longTable(shown), figure: chart });
  card.body.append(chart.element);
  const colourOf = (series) => theme[series.role] ?? theme.muted;
  const toggled = new Set();
  let readings = [];

  function draw() {
    const kinds = ["loss", "accuracy"].filter((each) => scoreSeries(page.info, each).length);
    kind = picker.offer(kinds.map((each) => [each, capital(each)]), kind) ?? "loss";
    shown = scoreSeries(page.info, kind);
    card.heading.textContent = kinds.length === 1 ? capital(kind) : "Scores";
    card.explain(shown.length ? null : "This run has no loss or accuracy. Attach its training log with penult log.");
    if (!shown.length) return;
    const lines = shown.map((series) => {
      const rank = shown.filter((other) => other.role === series.role).indexOf(series);
      const look = { line: { dash: ROLE_DASHES[rank % 3], width: rank ? 1.25 : 2 }, visible: rank < 2 !== toggled.has(series.name) };
      return curve(series.name, series.steps, series.values, colourOf(series), look);
    });
    readings = shown.map(() => h("b"));
    setChildren(card.caption, shown.map((series, index) => keyEntry(series, lines[index], index)));
    read();
    const yaxis = valueAxis(lines.filter((line) => line.visible));
    chart.draw(lines, { xaxis: chart.stepAxis(), yaxis, ...verdictMarks(page.verdict, { labelled: true }) });
  }

  /** The key to one curve, which reads its value at the selected step, and shows or hides it. */
  function keyEntry({ name }, { line, visible }, index) {
    const onclick = () => {
      if (!toggled.delete(name)) toggled.add(name);
      draw();
      card.caption.children[index].focus();
    };
    const stroke = h("i", { "data-dash": line.dash });
    stroke.style.borderColor = line.color;
    return h("button.reading", { type: "button", "aria-pressed": String(visible), onclick }, stroke, name, readings[index]);
  }

  function read() {
    shown.forEach((series, index) => (readings[index].textContent = number(valueAt(series, page.step))));
  }

  page.on("data", draw);
  page.on("step", read);
  return card.element;
}

/** Every curve that can be shown as a signal: the metrics, then the run's other series. */
export async function fetchSignals(page, onProgress) {
  const hasRows = page.info.probes.length > 0;
  const table = hasRows ? await source.get("metrics", page.choice, onProgress) : { rows: [], signals: {}, notes: [] };
  const steps = table.rows.map((row) => row.step);
  const metrics = Object.entries(table.signals).map(([name, about]) => ({ name, steps, values: table.rows.map((row) => row[name]), ...about }));
  const signals = [...metrics.filter(({ name }) => !page.info.series.some((series) => series.name === name)), ...page.info.series];
  return { ...table, signals: signals.filter((signal) => signal.values.some(known)) };
}

export function signalPanel(page) {
  let shown = null;
  const chart = new Chart(page, "The chosen signal by step");
  const picker = new Picker("Signal", (name) => page.showSignal(name));
  const card = new Card(page, "signal", "Signal", { controls: picker.element, table: () => longTable([shown]), figure: chart });
  card.body.append(chart.element);

  /** The curve that chose the step, unless it is a series that the page shows already. */
  function evidence({ curve, evidence: words, confidence }) {
    if (confidence === "none" || page.info.series.some(({ name }) => name === words)) return [];
    const steps = Object.keys(curve).map(Number).sort((a, b) => a - b);
    return [{ name: "verdict's evidence", steps, values: steps.map((step) => curve[step]), description: `The step was chosen by ${words}.` }];
  }

  function draw({ signals: measured, notes }) {
    const signals = [...measured, ...(page.verdict ? evidence(page.verdict) : [])];
    if (!signals.length) return card.explain(notes.join(" ") || "This run has no signal.");
    const name = picker.offer(signals.map((signal) => [signal.name, signal.name]), page.signal);
    shown = signals.find((signal) => signal.name === name);
    card.caption.textContent = shown.description + (shown.better ? ` ${capital(shown.better)} is better.` : "");
    const traces = [curve(name, shown.steps, shown.values, theme.signal)];
    const yaxis = { ...valueAxis(traces), title: axis(name).title };
    return chart.draw(traces, { xaxis: chart.stepAxis(), yaxis, margin: { l: 52, r: 20, t: 6, b: 38 }, ...verdictMarks(page.verdict) });
  }

  const load = () => card.load(page.choiceKey, (onProgress) => fetchSignals(page, onProgress), draw);
  page.on("data", load);
  page.showSignal = (name) => {
    page.signal = name;
    card.element.scrollIntoView({ block: "nearest" });
    load();
  };
  return card.element;
}
