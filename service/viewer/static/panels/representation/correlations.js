// Every signal in one table, with how well it tracks the held-out loss.
import { Card } from "../../core/card.js";
import { action, button, h, notesList, setChildren, svg } from "../../core/dom.js";
import { fileName, saveTable } from "../../core/files.js";
import { capital, excess, fixed, NOTHING, number, pValue } from "../../core/format.js";
import { source } from "../../core/source.js";
import { dataTable } from "../../core/table.js";
import { extent, known } from "../../core/values.js";
import { valueAt } from "../../figures/chart.js";
import { fetchSignals, FIRST_SIGNAL } from "./signal.js";

const BASELINE = "step";
const FIRST_SIGNALS = 5;

export function sparkline({ steps, values }, [first, last], step) {
  const [low, high] = extent(values);
  const x = (step) => (2 + (96 * (step - first)) / (last - first || 1)).toFixed(1);
  const y = (value) => (high > low ? 24 - (22 * (value - low)) / (high - low) : 13).toFixed(1);
  const points = steps.flatMap((step, index) => (known(values[index]) ? [`${x(step)},${y(values[index])}`] : []));
  const value = valueAt({ steps, values }, step);
  const dot = known(value) && svg("circle", { r: 2.5, cx: x(step), cy: y(value) });
  const attributes = { class: "spark", viewBox: "0 0 100 26", "aria-hidden": "true" };
  return svg("svg", attributes, svg("polyline", { points: points.join(" ") }), dot);
}

/** The estimate and its interval between -1 and 1, over the band that the bare step number reaches. */
function interval(row, baseline) {
  if (!known(row.pearson)) return null;
  const x = (r) => 64 + 60 * r;
  const reach = Math.abs(baseline?.pearson ?? 0);
  return svg(
    "svg",
    {
      class: "interval",
      viewBox: "0 0 128 18",
      role: "img",
      "aria-label": `from ${fixed(row.low)} to ${fixed(row.high)}`,
    },
    svg("rect", { x: x(-reach), width: 120 * reach, height: 18, rx: 2 }),
    svg("path", { class: "axis", d: "M4 9h120M64 2v14" }),
    svg("path", { d: `M${x(row.low)} 9H${x(row.high)}` }),
    svg("circle", { cx: x(row.pearson), cy: 9, r: 3.5 }),
  );
}

function correlationColumns(baseline) {
  const column = (title, cell, hint, optional = true) => ({ title, cell, hint, optional, numeric: true });
  return [
    column("r", (row) => fixed(row.pearson), "Pearson's correlation", false),
    {
      title: "95% interval",
      cell: (row) => interval(row, baseline),
      optional: true,
      hint: "The step number alone correlates as strongly as the shaded band reaches",
    },
    column(
      "r of changes",
      (row) => fixed(row.r_changes),
      "Between step-to-step changes, which a shared trend does not inflate",
    ),
    column("p", (row) => pValue(row.p_adjusted), "Allows for trend, autocorrelation and the number of signals", false),
    column("Chooses", (row) => row.chosen ?? NOTHING, "The step that this signal alone would keep"),
    column("Regret", (row) => excess(row.regret), "How much worse the tracked score is at that step than at its best"),
  ];
}

export function correlationsPanel(page) {
  let held = null;
  const shows = () => [page.probe, page.layer];
  const card = new Card(page, "correlations", "Signals", {
    table: () => held.correlations?.rows ?? held.rows,
    shows,
    later: true,
  });
  const metricsButton = button("Metrics CSV", () =>
    saveTable(held.rows, fileName([page.name, "metrics", ...shows()], "csv")),
  );
  card.downloads.prepend(metricsButton);

  async function fetchAll(onProgress) {
    const signals = await fetchSignals(page, onProgress);
    const asked = source.get("correlations", page.choice, onProgress);
    return {
      ...signals,
      ...(await asked.then(
        (correlations) => ({ correlations }),
        ({ message }) => ({ refusal: message }),
      )),
    };
  }

  function nameCell({ signal, curve, note }, sharedNote) {
    if (signal === BASELINE)
      return [h("b", `Baseline: the ${page.stepUnit} number`), h("small", "Any steady trend correlates this well.")];
    const show = () => {
      page.set({ signal });
      document.getElementById("signal").scrollIntoView({ block: "nearest" });
    };
    return [
      action(signal, show),
      h("small", curve.description),
      note && note !== sharedNote && h("small.caveat", `${capital(note)}.`),
    ];
  }

  function draw(_held, step, showsAll, chosen) {
    if (!held) return;
    const { signals, correlations, refusal, notes } = held;
    const curves = new Map([
      ...signals.map((signal) => [signal.name, signal]),
      [BASELINE, { steps: page.steps, values: page.steps }],
    ]);
    const strength = (row) => Math.abs(row.pearson ?? 0);
    const all =
      correlations?.rows.toSorted((a, b) => strength(b) - strength(a)) ?? signals.map(({ name }) => ({ signal: name }));
    const rows = all.map((row) => ({ ...row, curve: curves.get(row.signal) })).filter((row) => row.curve);
    const shown = rows.filter(
      (row, index) => showsAll || index < FIRST_SIGNALS || [BASELINE, chosen].includes(row.signal),
    );
    // A note that holds for most signals is said once.
    const sharedNote = rows.find(
      ({ note }) => note && rows.filter((other) => other.note === note).length > rows.length / 2,
    )?.note;
    const columns = [
      { title: "Signal", cell: (row) => nameCell(row, sharedNote) },
      { title: "Curve", cell: (row) => sparkline(row.curve, [page.steps[0], page.steps.at(-1)], step) },
      {
        title: "Selected",
        cell: (row) => number(valueAt(row.curve, step)),
        numeric: true,
        optional: true,
        hint: "The value at the selected step",
      },
      ...(correlations ? correlationColumns(rows.find((row) => row.signal === BASELINE)) : []),
    ];
    const advice =
      "Two curves that both drift correlate strongly. Trust a signal that beats the baseline and has a small p.";
    metricsButton.hidden = !correlations || !held.rows.length;
    card.heading.textContent = correlations ? `Which signals track ${correlations.against}` : "Signals";
    card.caption.textContent = refusal ?? `${advice}${sharedNote ? ` ${capital(sharedNote)}.` : ""}`;
    setChildren(
      card.body,
      dataTable(columns, shown, { rowAttributes: (row) => ({ class: row.signal === BASELINE && "baseline" }) }),
    );
    const toggle = button(
      showsAll ? "Show fewer" : `Show all ${rows.length}`,
      () => page.set({ all_signals: showsAll ? null : 1 }),
      { "data-key": "all" },
    );
    setChildren(card.foot, rows.length > FIRST_SIGNALS + 1 && toggle, notesList(correlations?.notes ?? notes));
  }

  function take(answer) {
    held = answer;
    page.refresh();
  }

  page.watch(
    () => [page.probe, page.layer],
    (probe, layer) => card.load(`${probe} ${layer}`, fetchAll, take),
  );
  card.watchInView(() => [held, page.step, page.get("all_signals"), page.get("signal") ?? FIRST_SIGNAL], draw);
  return card.element;
}
