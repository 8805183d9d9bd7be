// How the layer is organised: its units, its spectrum, and how much it changes between steps.
"use strict";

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
  if (!byStep) page.on("step", () => answer?.steps.length && plot(answer, chart));
  return card.element;
}

function unitsPanel(page) {
  function plot({ steps, units, values }, chart) {
    const byUnit = units.map((_, rank) => values.map((row) => row[rank]));
    const text = units.map((unit) => steps.map(() => String(unit)));
    const hover = `unit %{text}, ${plotText(page.stepUnit)} %{x}: %{z:.3~g}`;
    const trace = heatmap(steps, units.map((_, rank) => rank + 1), byUnit, hover, { text });
    const yaxis = axis("units, by last importance", { autorange: "reversed", showgrid: false });
    return chart.draw([trace], { xaxis: axis(page.stepUnit, { showgrid: false }), yaxis, margin: HEATMAP_MARGIN });
  }
  const rows = ({ steps, units, values }) => steps.flatMap((step, index) => units.map((unit, rank) => ({ step, unit, importance: values[index][rank] })));
  return structurePanel(page, "units", "Unit importance", "", { plot, rows });
}

function spectrumPanel(page) {
  function plot({ steps, values }, chart) {
    const line = (index, colour, width) => {
      const shown = values[index].map((value) => (value > 1e-9 * values[index][0] ? value : null));
      return curve(`${page.stepUnit} ${steps[index]}`, shown.map((_, rank) => rank + 1), shown, colour, { line: { width }, mode: "lines" });
    };
    const selected = nearest(steps, page.step);
    const traces = [line(0, theme.faint, 1.5), line(steps.length - 1, theme.muted, 1.5), line(selected, theme.signal, 2.5)];
    // One range for all steps, so that the line moves and the axis does not.
    const all = values.flatMap((row) => row.filter((value) => value > 1e-9 * row[0]));
    const [low, high] = extent(all).map(Math.log10);
    const yaxis = axis("variance", { type: "log", dtick: logTick(all), range: [Math.max(low, high - 7) - 0.1, high + 0.1], minexponent: 3 });
    const xaxis = axis("principal direction", { type: "log", dtick: 1, showgrid: false, showline: true });
    return chart.draw(traces, { xaxis, yaxis, showlegend: true });
  }
  const rows = ({ steps, values }) => steps.flatMap((step, index) => values[index].map((eigenvalue, rank) => ({ step, rank: rank + 1, eigenvalue })));
  const caption = "The variance along each principal direction. A steep fall means that few directions are in use.";
  return structurePanel(page, "spectrum", "Spectrum", caption, { plot, rows, byStep: false });
}

function ckaPanel(page) {
  function plot({ steps, values }, chart) {
    const trace = heatmap(steps, steps, values, `${plotText(page.stepUnit)} %{x} and %{y}: %{z:.3f}`);
    const [xaxis, yaxis] = [0, 1].map(() => axis(page.stepUnit, { showgrid: false }));
    return chart.draw([trace], { xaxis, yaxis, margin: HEATMAP_MARGIN });
  }
  const rows = ({ steps, values }) => steps.flatMap((step, row) => steps.map((other, column) => ({ step, other_step: other, cka: values[row][column] })));
  const caption = "How alike the representation is at two steps (CKA). At 1 it has only turned or been rescaled.";
  return structurePanel(page, "cka", "Similarity between steps", caption, { plot, rows });
}
