// Every signal in one table, with how well it tracks the held-out loss.
import { Card } from "../core/card.js";
import { button, capital, dataTable, extent, fillElement, fixed, h, known, notesList, NOTHING, number, percent, pValue, setChildren, svg } from "../core/dom.js";
import { saveTable } from "../core/files.js";
import { source } from "../core/source.js";
import { fetchSignals, valueAt } from "./curves.js";

const BASELINE = "step";
const FIRST_SIGNALS = 6;

function sparkline({ steps, values }, [first, last]) {
  const [low, high] = extent(values);
  const x = (step) => (2 + (96 * (step - first)) / (last - first || 1)).toFixed(1);
  const y = (value) => (high > low ? 24 - (22 * (value - low)) / (high - low) : 13).toFixed(1);
  const points = steps.flatMap((step, index) => (known(values[index]) ? [`${x(step)},${y(values[index])}`] : []));
  const dot = svg("circle", { r: 2.5 });
  const element = svg("svg", { class: "spark", viewBox: "0 0 100 26", "aria-hidden": "true" }, svg("polyline", { points: points.join(" ") }), dot);
  const mark = (step, value) => fillElement(dot, known(value) ? { cx: x(step), cy: y(value) } : { cx: -9 }, []);
  return { element, mark };
}

/** The estimate and its interval between -1 and 1, over the band that the bare step number reaches. */
function interval(row, baseline) {
  if (!known(row.pearson)) return null;
  const x = (r) => 64 + 60 * r;
  const reach = Math.abs(baseline?.pearson ?? 0);
  return svg(
    "svg",
    { class: "interval", viewBox: "0 0 128 18", role: "img", "aria-label": `from ${fixed(row.low)} to ${fixed(row.high)}` },
    svg("rect", { x: x(-reach), width: 120 * reach, height: 18, rx: 2 }),
    svg("path", { class: "axis", d: "M4 9h120M64 2v14" }),
    svg("path", { d: `M${x(row.low)} 9H${x(row.high)}` }),
    svg("circle", { cx: x(row.pearson), cy: 9, r: 3.5 }),
  );
}

export function correlationPanel(page) {
  let loaded = null;
  let lines = [];
  let showAll = false;
  let sharedNote = null; // one that holds for most signals is said once
  const table = () => loaded.correlations?.rows ?? loaded.rows;
  const card = new Card(page, "correlations", "Signals", { table });
  const metricsButton = button("Metrics CSV", () => saveTable(loaded.rows, `${page.fileName}-metrics.csv`));
  card.downloads.prepend(metricsButton);

  async function fetchAll(onProgress) {
    const signals = await fetchSignals(page, onProgress);
    if (!page.info.can_correlate) return signals;
    return { ...signals, correlations: await source.get("correlations", page.choice, onProgress) };
  }

  function nameCell({ signal, curve, note }) {
    if (signal === BASELINE) return [h("b", `Baseline: the ${page.stepUnit} number`), h("small", "Any steady trend correlates this well.")];
    const name = h("button.link", { type: "button", onclick: () => page.showSignal(signal) }, signal);
    return [name, h("small", curve.description), note && note !== sharedNote && h("small.caveat", `${capital(note)}.`)];
  }

  function correlationColumns(baseline) {
    const numeric = (hint, optional = true) => ({ numeric: true, optional, hint });
    return [
      ["r", (row) => fixed(row.pearson), numeric("Pearson's correlation", false)],
      ["95% interval", (row) => interval(row, baseline), { optional: true, hint: "The shaded band is the baseline's reach" }],
      ["r of changes", (row) => fixed(row.r_changes), numeric("Between step-to-step changes, which a shared trend does not inflate")],
      ["p", (row) => pValue(row.p_adjusted), numeric("Allows for trend, autocorrelation and the number of signals", false)],
      ["Chooses", (row) => row.chosen ?? NOTHING, numeric("The step that this signal alone would keep")],
      ["Regret", (row) => percent(row.regret), numeric("How far the target is off its best at that step")],
    ];
  }

  function draw() {
    const { signals, correlations, notes } = loaded;
    const curves = new Map([...signals.map((signal) => [signal.name, signal]), [BASELINE, { steps: page.steps, values: page.steps }]]);
    const strength = (row) => Math.abs(row.pearson ?? 0);
    const rows = (correlations?.rows.toSorted((a, b) => strength(b) - strength(a)) ?? signals.map(({ name }) => ({ signal: name })))
      .filter((row) => curves.has(row.signal));
    lines = rows
      .filter((row, index) => showAll || index < FIRST_SIGNALS || [BASELINE, page.signal].includes(row.signal))
      .map((row) => ({ ...row, curve: curves.get(row.signal), value: h("span") }))
      .map((line) => ({ ...line, spark: sparkline(line.curve, [page.steps[0], page.steps.at(-1)]) }));
    sharedNote = rows.map((row) => row.note).find((note, _, all) => note && all.filter((other) => other === note).length > all.length / 2);
    const columns = [
      ["Signal", nameCell],
      ["Curve", (line) => line.spark.element],
      ["Selected", (line) => line.value, { numeric: true, optional: true, hint: "The value at the selected step" }],
      ...(correlations ? correlationColumns(rows.find((row) => row.signal === BASELINE)) : []),
    ];
    metricsButton.hidden = !correlations || !loaded.rows.length;
    card.heading.textContent = correlations ? `Which signals track ${correlations.against}` : "Signals";
    card.caption.textContent = correlations
      ? `Two curves that both drift correlate strongly. Trust a signal that beats the baseline and has a small p.${sharedNote ? ` ${capital(sharedNote)}.` : ""}`
      : "The run has no test or validation loss to correlate them with.";
    setChildren(card.body, dataTable(columns, lines, (line) => ({ class: line.signal === BASELINE && "baseline" })));
    const toggle = button(showAll ? "Show fewer" : `Show all ${rows.length}`, () => {
      showAll = !showAll;
      draw();
      card.foot.firstChild.focus();
    });
    setChildren(card.foot, rows.length > FIRST_SIGNALS + 1 && toggle, notesList(correlations?.notes ?? notes));
    read();
  }

  function read() {
    for (const line of lines) {
      const value = valueAt(line.curve, page.step);
      line.value.textContent = number(value);
      line.spark.mark(page.step, value);
    }
  }

  page.on("data", () => card.load(page.choiceKey, fetchAll, (answer) => ((loaded = answer), draw())));
  page.on("step", read);
  return card.element;
}
