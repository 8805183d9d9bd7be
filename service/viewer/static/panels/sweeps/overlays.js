// One curve of each run, on the same steps.
import { Card } from "../../core/card.js";
import { h, Picker, setChildren } from "../../core/dom.js";
import { toldApart } from "../../core/format.js";
import { source } from "../../core/source.js";
import { theme } from "../../core/theme.js";
import { Chart, curve, longTable, stroke, valueAt, valueAxis } from "../../figures/chart.js";
import { scoreKinds, scoreSeries, wholeSeries } from "../checkpoints/scores.js";
import { fetchSignals, FIRST_SIGNAL } from "../representation/signal.js";

const RUN_DASHES = ["solid", "dash", "dot", "dashdot"];

/** Each run's main series of each role and kind, under one name whatever its framework called it. */
export function scoresOverlay(page) {
  function curvesOf(info) {
    const main = (kind, role) =>
      scoreSeries(info, kind)
        .filter((series) => series.role === role)
        .slice(0, 1);
    const all = scoreKinds(info).flatMap((kind) => ["test", "validation", "train"].flatMap((role) => main(kind, role)));
    return all.map((series) => ({
      ...series,
      name: `${series.role} ${series.kind}`,
      description: `The ${series.role} ${series.kind} of each run.`,
    }));
  }
  return overlay(page, "scores", "Scores", "test loss", curvesOf);
}

export function signalsOverlay(page) {
  function curvesOf(info) {
    // A report may have been told to leave the default probe out. It then gives the first that it holds.
    const usual = { run: info.name, probe: info.default_probe, layer: info.default_layer };
    const choice = source.offers("metrics", usual) ? usual : { run: info.name };
    return fetchSignals({ info, choice }).then(
      ({ signals }) => signals,
      () => [],
    );
  }
  return overlay(page, "signals", "Signals", FIRST_SIGNAL, curvesOf);
}

function overlay(page, id, title, first, curvesOf) {
  let shown = [];
  const chart = new Chart(page, `${title} of each run by step`);
  const picker = new Picker(title, (name) => page.set({ [id]: name }));
  const table = async () => {
    const whole = await Promise.all(shown.map((each) => wholeSeries(each.name, [each])));
    return longTable(whole.flat());
  };
  const card = new Card(page, id, title, {
    controls: picker.element,
    table,
    figure: chart,
    shows: () => [picker.select.value],
  });
  const key = h("div.key");
  card.body.append(chart.element, key);

  /** In turn, so that a hundred runs do not fill the service's queue. */
  async function fetchCurves(onProgress) {
    const curves = [];
    for (const info of page.infos) onProgress(curves.push(await curvesOf(info)) / page.infos.length);
    return curves;
  }

  function draw(curves) {
    const name = picker.offer([...new Set(curves.flat().map((each) => each.name))], page.get(id) ?? first);
    if (!name) return card.hide();
    const ofRun = (all, index) =>
      all.filter((each) => each.name === name).map((each) => ({ ...each, index, name: page.names[index] }));
    shown = curves.flatMap(ofRun);
    card.caption.textContent = `${shown[0].description} A dot marks the step to keep.`;
    const names = toldApart(
      shown.map((each) => each.name),
      36,
    );
    const dash = (index) => RUN_DASHES[Math.floor(index / theme.palette.length) % RUN_DASHES.length];
    const lines = shown.map(({ steps, values, index }, place) =>
      curve(names[place], steps, values, theme.colour(index), { mode: "lines", line: { dash: dash(index) } }),
    );
    setChildren(
      key,
      lines.map(({ line }, place) => h("span", { title: shown[place].name }, stroke(line), names[place])),
    );
    const kept = shown.map((each) => page.comparison?.ranking.find((row) => row.run === each.name)?.step);
    const marker = { size: 10, color: lines.map(({ line }) => line.color), line: { color: theme.surface, width: 2 } };
    const y = shown.map((each, place) => valueAt(each, kept[place]));
    const dots = { x: kept, y, mode: "markers", marker, hoverinfo: "skip", showlegend: false };
    return chart.draw([...lines, dots], { xaxis: chart.stepAxis(), yaxis: valueAxis(name, lines) });
  }

  page.watch(
    () => [page.comparison, page.get(id)],
    () => card.load(id, fetchCurves, draw),
  );
  return card.element;
}
