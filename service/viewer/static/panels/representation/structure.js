// How the layer is organised: its units, its spectrum, and how much it changes between steps.
import { Card } from "../../core/card.js";
import { notesList, setChildren } from "../../core/dom.js";
import { source } from "../../core/source.js";
import { theme } from "../../core/theme.js";
import { clamp, extent, known, meanOf, nearest, remembering } from "../../core/values.js";
import { axis, Chart, curve, heatmap, logAxis, plotText } from "../../figures/chart.js";

const MOST_TIMES_THE_MEAN = 4; // past it a few units would leave no colour for the rest
const HEATMAP_MARGIN = { l: 52, r: 44, t: 6, b: 38 };

/** A card that holds one chart of one view. `plot(answer, chart)` draws it, and `rows(answer)` is its table. */
function structurePanel(page, view, title, caption, { plot, rows, byStep = true }) {
  let answer = null;
  const chart = new Chart(page, title, { byStep });
  const shows = () => [page.probe, page.layer];
  const card = new Card(page, view, title, { table: () => rows(answer), figure: chart, shows, later: true });
  card.body.append(chart.element);

  function render(loaded) {
    answer = loaded;
    if (!answer.steps.length) return card.hide();
    setChildren(card.foot, notesList(answer.notes));
    card.caption.textContent = answer.description ?? caption;
    return plot(answer, chart);
  }

  const fetch = (onProgress) => source.get(view, page.choice, onProgress);
  page.watch(shows, (probe, layer) => card.load(`${probe} ${layer}`, fetch, render));
  if (!byStep)
    card.watchInView(
      () => [page.step],
      () => answer?.steps.length && plot(answer, chart),
    );
  return card.element;
}

export function unitsPanel(page) {
  function plot({ steps, units, values }, chart) {
    // Outputs grow through training. Measured against its step's mean, a unit's colour shows what the layer relies on.
    const means = values.map((row) => meanOf(row, (value) => value) || 1);
    const byUnit = units.map((_, rank) => values.map((row, at) => (known(row[rank]) ? row[rank] / means[at] : null)));
    const customdata = units.map((unit, rank) => values.map((row) => [unit, row[rank]]));
    const hover = `${plotText(page.stepUnit)} %{x}, unit %{customdata[0]}: %{customdata[1]:.4~g} (%{z:.2f} times the mean)`;
    const zmax = clamp(extent(byUnit.flat())[1], 1.5, MOST_TIMES_THE_MEAN);
    const trace = heatmap(
      steps,
      units.map((_, rank) => rank + 1),
      byUnit,
      hover,
      { customdata, zmin: 0, zmax },
    );
    trace.colorbar.ticksuffix = "×";
    const dtick = units.length < 8 ? 1 : undefined;
    const yaxis = axis("units, by last importance", { autorange: "reversed", showgrid: false, ticks: "", dtick });
    return chart.draw([trace], { xaxis: chart.stepAxis({ cells: true }), yaxis, margin: HEATMAP_MARGIN });
  }
  const rows = ({ steps, units, values, measure }) =>
    steps.flatMap((step, at) => units.map((unit, rank) => ({ step, unit, [measure]: values[at][rank] })));
  return structurePanel(page, "units", "Unit importance", "", { plot, rows });
}

export function spectrumPanel(page) {
  /** One range for all steps, so that the line moves and the axis does not. */
  const rangeOf = remembering((values) =>
    extent(values.flatMap((row) => row.filter((value) => value > 1e-6 * row[0]))),
  );

  function plot({ steps, values }, chart) {
    const selected = nearest(steps, page.step);
    const [low, high] = rangeOf(values);
    const yaxis = logAxis("variance", low, high, { range: [Math.log10(low) - 0.1, Math.log10(high) + 0.1] });
    const range = [0, Math.log10(values[0].length) || 1];
    const xaxis = logAxis("principal direction", 1, values[0].length, { showgrid: false, showline: true, range });
    const line = (at) => {
      const [colour, width] = at === selected ? [theme.signal, 2.5] : [at ? theme.muted : theme.faint, 1.5];
      const shown = values[at].map((value) => (value > 1e-9 * values[at][0] ? value : null));
      const ranks = shown.map((_, rank) => rank + 1);
      return curve(`${page.stepUnit} ${steps[at]}`, ranks, shown, colour, { line: { width }, mode: "lines" });
    };
    return chart.draw([...new Set([0, selected, steps.length - 1])].map(line), { xaxis, yaxis, showlegend: true });
  }
  const rows = ({ steps, values }) =>
    steps.flatMap((step, at) => values[at].map((eigenvalue, rank) => ({ step, rank: rank + 1, eigenvalue })));
  const caption = "The variance along each principal direction. A steep fall means that few directions are in use.";
  return structurePanel(page, "spectrum", "Spectrum", caption, { plot, rows, byStep: false });
}

export function ckaPanel(page) {
  function plot({ steps, values }, chart) {
    const hover = `${plotText(page.stepUnit)} %{x} and %{y}: %{z:.3f}`;
    const trace = heatmap(steps, steps, values, hover, { zmin: Math.min(0.99, extent(values.flat())[0]), zmax: 1 });
    const [xaxis, yaxis] = [0, 1].map(() => chart.stepAxis({ cells: true }));
    return chart.draw([trace], { xaxis, yaxis, margin: HEATMAP_MARGIN });
  }
  const rows = ({ steps, values }) =>
    steps.flatMap((step, row) => steps.map((other, column) => ({ step, other_step: other, cka: values[row][column] })));
  const caption = "How alike the representation is at two steps (CKA). At 1 it has only turned or been rescaled.";
  return structurePanel(page, "cka", "Similarity between steps", caption, { plot, rows });
}
