// The losses or other scores by step, with the step to keep, and the curve of the selected samples.
import { Card } from "../../core/card.js";
import { h, Picker, setChildren } from "../../core/dom.js";
import { capital, count, number } from "../../core/format.js";
import { source } from "../../core/source.js";
import { theme } from "../../core/theme.js";
import { known, meanOf } from "../../core/values.js";
import { Chart, curve, longTable, stroke, valueAt, valueAxis, verdictMarks } from "../../figures/chart.js";

const ROLE_DASHES = ["solid", "dot", "dashdot"];
const FIRST_KINDS = ["loss", "accuracy"];

export function scoreSeries(info, kind) {
  return info.series.filter((series) => series.kind === kind && series.role !== "perturbed");
}

export function scoreKinds(info) {
  const kinds = new Set([...FIRST_KINDS, ...info.series.map(({ kind }) => kind)]);
  return [...kinds].filter((kind) => kind && scoreSeries(info, kind).length);
}

/** A long series is drawn by its extremes, and saved whole. */
export async function wholeSeries(run, shown) {
  if (!shown.some((series) => series.is_thinned)) return shown;
  const { rows } = await source.get("series", { run });
  const byName = Map.groupBy(rows, (row) => row.series);
  const whole = (held) => ({ steps: held.map((row) => row.step), values: held.map((row) => row.value) });
  return shown.map((series) => (series.is_thinned ? { ...series, ...whole(byName.get(series.series)) } : series));
}

export function verdictCurve({ curve }) {
  const steps = Object.keys(curve)
    .map(Number)
    .sort((a, b) => a - b);
  return { steps, values: steps.map((step) => curve[step]) };
}

function estimate(verdict, kind) {
  if (!verdict?.estimated || verdict.measure !== `estimated_${kind}`) return null;
  return { name: `held-out ${kind}, estimated`, ...verdictCurve(verdict), line: { color: theme.keep, dash: "dash" } };
}

function selectionCurve({ samples, selection }, kind) {
  const history = samples?.history;
  if (!selection?.members.length || !history?.losses) return null;
  const { members } = selection;
  const isRight = (predictions) => (index) =>
    known(samples.labels[index]) ? Number(samples.labels[index] === predictions[index]) : null;
  const values = {
    loss: () => history.losses.map((losses) => meanOf(members, (index) => losses[index])),
    accuracy: () => samples.kind === "classes" && history.predictions.map((each) => meanOf(members, isRight(each))),
  }[kind]?.();
  const name = `the ${count(members.length)} selected`;
  return values && { name, steps: history.steps, values, line: { color: theme.signal, width: 2.5 } };
}

export function scoresPanel(page) {
  let kind = null;
  let shown = [];
  const chart = new Chart(page, "Loss or another score by step");
  const picker = new Picker("Score", (score) => page.set({ score }));
  const table = async () => longTable(await wholeSeries(page.name, shown));
  const card = new Card(page, "loss", "Scores", {
    controls: picker.element,
    table,
    figure: chart,
    shows: () => [kind],
  });
  card.body.append(chart.element);

  function ownCurves() {
    const all = scoreSeries(page.info, kind);
    return all.map((series) => {
      const rank = all.filter((other) => other.role === series.role).indexOf(series);
      const line = { color: theme[series.role] ?? theme.muted, dash: ROLE_DASHES[rank % 3], width: rank ? 1.25 : 2 };
      return { ...series, line, isSpare: rank > 1 };
    });
  }

  const isVisible = ({ name, isSpare }) => Boolean(isSpare) === page.state.getAll("toggled").includes(name);

  function draw() {
    const kinds = scoreKinds(page.info);
    kind =
      picker.offer(
        kinds.map((each) => [each, capital(each)]),
        page.get("score"),
      ) ?? "loss";
    shown = [...ownCurves(), estimate(page.verdict, kind), selectionCurve(page, kind)].filter(Boolean);
    card.heading.textContent = kinds.length === 1 ? capital(kind) : "Scores";
    if (!shown.length) return card.hide();
    card.explain(null);
    const lines = shown
      .filter(isVisible)
      .map(({ name, steps, values, line }) => curve(name, steps, values, line.color, { line }));
    const thinned = shown.some((series) => series.is_thinned);
    setChildren(
      card.foot,
      thinned && h("span.remark", "A long log is drawn by its highs and lows. The CSV has every value."),
    );
    chart.draw(lines, {
      xaxis: chart.stepAxis(),
      yaxis: valueAxis(kind, lines),
      ...verdictMarks(page.verdict, { labelled: true }),
    });
  }

  /** The key to one curve, which reads its value at the selected step, and shows or hides it. */
  function keyEntry(series) {
    const toggled = page.state.getAll("toggled");
    const { name } = series;
    const onclick = () =>
      page.set({ toggled: toggled.includes(name) ? toggled.filter((each) => each !== name) : [...toggled, name] });
    const attributes = { type: "button", onclick, "data-key": name, "aria-pressed": String(isVisible(series)) };
    return h("button.reading", attributes, stroke(series.line), name, h("b", number(valueAt(series, page.step))));
  }

  const choices = () => [
    page.verdict,
    page.get("score"),
    page.state.getAll("toggled").join(),
    page.selection,
    page.samples?.history,
  ];
  page.watch(choices, draw);
  page.watch(
    () => [shown, page.step],
    () => setChildren(card.caption, shown.map(keyEntry)),
  );
  return card.element;
}
