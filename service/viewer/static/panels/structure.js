// How the layer is organised: its units, its spectrum, and how much it changes between steps.
import { Card } from "../core/card.js";
import { clamp, extent, nearest, notesList, number, setChildren } from "../core/dom.js";
import { source } from "../core/source.js";
import { theme } from "../core/theme.js";
import { axis, Chart, curve, heatmap, logAxis, plotText } from "../figures/chart.js";

const MOST_TIMES_THE_MEAN = 4; // past it a few units would leave no colour for the rest
const HEATMAP_MARGIN = { l: 52, r: 44, t: 6, b: 38 };

/** A card that holds one chart of one view. `plot(answer, chart)` draws it, and `rows(answer)` is its table. */
function structurePanel(page, view, title, caption, { plot, rows, byStep = true }) {
  let answer = null;
  const chart = new Chart(page, title, { byStep });
  const card = new Card(page, view, title, { table: () => rows(answer), figure: chart });
  card.body.append(chart.element);
  card.caption.textContent = caption;

  function render(loaded) {
    answer = loaded;
    setChildren(card.foot, notesList(answer.notes));
    if (answer.description) card.caption.textContent = answer.description;
    return answer.steps.length ? plot(answer, chart) : card.explain(answer.notes.join(" ") || "No step has a value.");
  }

  page.on("data", () => card.load(page.choiceKey, (onProgress) => source.get(view, page.choice, onProgress), render));
  if (!byStep) page.onStepInView(card.element, () => answer?.steps.length && plot(answer, chart));
  return card.element;
}

export function unitsPanel(page) {
  function plot({ steps, units, values }, chart) {
    // Outputs grow through training. Measured against its step's mean, a unit's colour shows what the layer relies on.
    const means = values.map((row) => row.reduce((sum, value) => sum + value, 0) / row.length || 1);
    const byUnit = units.map((_, rank) => values.map((row, index) => row[rank] / means[index]));
    const text = units.map((unit, rank) => values.map((row) => `unit ${unit}: ${number(row[rank])}`));
    const hover = `${plotText(page.stepUnit)} %{x}, %{text} (%{z:.2f} times the mean)`;
    const trace = heatmap(steps, units.map((_, rank) => rank + 1), byUnit, hover, { text, zmin: 0, zmax: clamp(extent(byUnit.flat())[1], 1.5, MOST_TIMES_THE_MEAN) });
    trace.colorbar.ticksuffix = "×";
    const yaxis = axis("units, by last importance", { autorange: "reversed", showgrid: false, ticks: "", dtick: units.length < 8 ? 1 : undefined });
    return chart.draw([trace], { xaxis: chart.stepAxis({ cells: true }), yaxis, margin: HEATMAP_MARGIN });
  }
  const rows = ({ steps, units, values, measure }) => steps.flatMap((step, index) => units.map((unit, rank) => ({ step, unit, [measure]: values[index][rank] })));
  return structurePanel(page, "units", "Unit importance", "", { plot, rows });
}

export function spectrumPanel(page) {
  let axes = {};

  /** One range for all steps, so that the line moves and the axis does not. */
  function axesFor(values) {
    const [low, high] = extent(values.flatMap((row) => row.filter((value) => value > 1e-6 * row[0])));
    const yaxis = logAxis("variance", low, high, { range: [Math.log10(low) - 0.1, Math.log10(high) + 0.1] });
    const xaxis = logAxis("principal direction", 1, values[0].length, { showgrid: false, showline: true, range: [0, Math.log10(values[0].length) || 1] });
    return { values, xaxis, yaxis };
  }

  function plot({ steps, values }, chart) {
    const selected = nearest(steps, page.step);
    if (axes.values !== values || axes.dark !== theme.dark) axes = { ...axesFor(values), dark: theme.dark };
    if (axes.selected === selected) return;
    axes.selected = selected;
    const line = (index) => {
      const [colour, width] = index === selected ? [theme.signal, 2.5] : [index ? theme.muted : theme.faint, 1.5];
      const shown = values[index].map((value) => (value > 1e-9 * values[index][0] ? value : null));
      return curve(`${page.stepUnit} ${steps[index]}`, shown.map((_, rank) => rank + 1), shown, colour, { line: { width }, mode: "lines" });
    };
    return chart.draw([...new Set([0, selected, steps.length - 1])].map(line), { xaxis: axes.xaxis, yaxis: axes.yaxis, showlegend: true });
  }
  const rows = ({ steps, values }) => steps.flatMap((step, index) => values[index].map((eigenvalue, rank) => ({ step, rank: rank + 1, eigenvalue })));
  const caption = "The variance along each principal direction. A steep fall means that few directions are in use.";
  return structurePanel(page, "spectrum", "Spectrum", caption, { plot, rows, byStep: false });
}

export function ckaPanel(page) {
  function plot({ steps, values }, chart) {
    const trace = heatmap(steps, steps, values, `${plotText(page.stepUnit)} %{x} and %{y}: %{z:.3f}`, { zmin: Math.min(0.99, extent(values.flat())[0]), zmax: 1 });
    const [xaxis, yaxis] = [0, 1].map(() => chart.stepAxis({ cells: true }));
    return chart.draw([trace], { xaxis, yaxis, margin: HEATMAP_MARGIN });
  }
  const rows = ({ steps, values }) => steps.flatMap((step, row) => steps.map((other, column) => ({ step, other_step: other, cka: values[row][column] })));
  const caption = "How alike the representation is at two steps (CKA). At 1 it has only turned or been rescaled.";
  return structurePanel(page, "cka", "Similarity between steps", caption, { plot, rows });
}
