// The losses, and below them one signal on the same steps.
"use strict";

const ROLE_DASHES = ["solid", "dot", "dash"];

function scoreSeries(info, kind) {
  return info.series.filter((series) => series.kind === kind && series.role !== "perturbed");
}

function longTable(curves) {
  return curves.flatMap(({ name, steps, values }) => steps.map((step, index) => ({ series: name, step, value: values[index] })));
}

function valueAt(signal, step) {
  return signal.values[signal.steps.indexOf(step)];
}

function lossPanel(page) {
  let kind = "loss";
  let shown = [];
  const chart = new Chart(page, "Loss or accuracy by step");
  const picker = new Picker("Score", (value) => ((kind = value), draw()));
  const card = new Card(page, "loss", "Loss", { controls: picker.element, table: () => longTable(shown), figure: chart });
  card.body.append(chart.element);
  const colourOf = (series) => theme[series.role] ?? theme.muted;

  function draw() {
    const kinds = ["loss", "accuracy"].filter((each) => scoreSeries(page.info, each).length);
    kind = picker.offer(kinds.map((each) => [each, capital(each)]), kind) ?? "loss";
    shown = scoreSeries(page.info, kind);
    card.heading.textContent = capital(kind);
    card.explain(shown.length ? null : "This run has no loss or accuracy. Attach its training log with penult log.");
    if (!shown.length) return;
    read();
    const traces = shown.map((series) => {
      const rank = shown.filter((other) => other.role === series.role).indexOf(series);
      const look = { line: { dash: ROLE_DASHES[rank % 3], width: rank ? 1.25 : 2 }, visible: rank < 2 || "legendonly" };
      return curve(series.name, series.steps, series.values, colourOf(series), look);
    });
    const marks = verdictMarks(page.verdict, { labelled: true });
    const legend = { orientation: "h", x: 1, xanchor: "right", y: 1, yref: "container", yanchor: "top" };
    const layout = { xaxis: chart.stepAxis(), yaxis: valueAxis(traces), showlegend: true, legend, ...marks };
    chart.draw(traces, layout);
  }

  function read() {
    const values = shown.filter((series) => known(valueAt(series, page.step))).slice(0, 3);
    setChildren(card.caption, values.map((series) => h("span.reading", series.name, h("b", number(valueAt(series, page.step))))));
  }

  page.on("data", draw);
  page.on("step", read);
  return card.element;
}

/** Every curve that can be shown as a signal: the metrics, then the run's other series. */
async function fetchSignals(page, onProgress) {
  const hasRows = page.info.probes.length > 0;
  const table = hasRows ? await source.get("metrics", page.choice, onProgress) : { rows: [], signals: {}, notes: [] };
  const steps = table.rows.map((row) => row.step);
  const metrics = Object.entries(table.signals).map(([name, about]) => ({ name, steps, values: table.rows.map((row) => row[name]), ...about }));
  const signals = [...metrics.filter(({ name }) => !page.info.series.some((series) => series.name === name)), ...page.info.series];
  return { ...table, signals: signals.filter((signal) => signal.values.some(known)) };
}

function signalPanel(page) {
  let shown = null;
  const chart = new Chart(page, "The chosen signal by step");
  const picker = new Picker("Signal", (name) => page.showSignal(name));
  const card = new Card(page, "signal", "Signal", { controls: picker.element, table: () => longTable([shown]), figure: chart });
  card.body.append(chart.element);

  function draw({ signals, notes }) {
    if (!signals.length) return card.explain(notes.join(" ") || "This run has no signal.");
    const name = picker.offer(signals.map((signal) => [signal.name, signal.name]), page.signal);
    shown = signals.find((signal) => signal.name === name);
    card.caption.textContent = shown.description + (shown.better ? ` ${capital(shown.better)} is better.` : "");
    const traces = [curve(name, shown.steps, shown.values, theme.signal)];
    const yaxis = { ...valueAxis(traces), title: axis(name).title };
    return chart.draw(traces, { xaxis: chart.stepAxis(), yaxis, margin: { l: 52, r: 12, t: 6, b: 38 }, ...verdictMarks(page.verdict) });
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
