// The selected step beside another step, or another run, with the samples that were mended and broken in between.
import { Card } from "../../core/card.js";
import { h, Picker, setChildren } from "../../core/dom.js";
import { capital } from "../../core/format.js";
import { answerOrNull, Refusal, source } from "../../core/source.js";
import { indices } from "../../core/values.js";
import { colouring, keyContents } from "../../figures/colouring.js";
import { Scatter } from "../../figures/scatter.js";
import { comesFirst, errorsAt, historyPlace, sampleRows } from "../../samples/columns.js";
import { sampleTooltip } from "../../samples/previews.js";
import { Samples } from "../../samples/samples.js";
import { lasso } from "../../samples/selection.js";
import { chosenMethod, frameAt } from "./embedding.js";

const MOST_STEPS_OFFERED = 200;

/** What `versus` in the page's state names: `step:12`, or `run:NAME` at its own best step. */
async function fetchOtherSide(page, samples, versus) {
  const [kind, name] = [versus.slice(0, versus.indexOf(":")), versus.slice(versus.indexOf(":") + 1)];
  if (kind === "step") return { samples, step: Number(name), title: `${page.stepUnit} ${name}` };
  const [info, { step, step_unit: unit }] = await Promise.all(
    ["info", "verdict"].map((view) => source.get(view, { run: name })),
  );
  if (!info.probes.some((probe) => probe.name === samples.probe))
    throw new Refusal(`${name} has no probe ${samples.probe}.`);
  const theirs = await Samples.load(page, info, samples.probe);
  await theirs.loadHistory(step);
  return { samples: theirs, step, title: `${name}, ${unit} ${step}` };
}

/** For each of our samples, its place in the other table, or -1. Ids are often mere row numbers, so labels must agree. */
function matched(ours, theirs) {
  if (ours === theirs) return indices(ours.size);
  const identity = (samples, index) => `${samples.ids[index]} ${samples.positions?.[index]}`;
  const places = new Map(theirs.ids.map((_, index) => [identity(theirs, index), index]));
  const found = indices(ours.size).map((index) => places.get(identity(ours, index)) ?? -1);
  // Anonymous numbers mean the same samples only where both probes hold the same data.
  const areComparable = !(ours.ids_replaced || theirs.ids_replaced) || ours.fingerprint === theirs.fingerprint;
  const labelsAgree = found.every((place, index) => place < 0 || ours.labels[index] === theirs.labels?.[place]);
  if (areComparable && labelsAgree && found.some((place) => place >= 0)) return found;
  throw new Refusal("The two runs do not hold the same samples with the same labels, so they cannot be matched.");
}

export function changesPanel(page) {
  let held = null;
  let runs = source.runs ?? [];
  const picker = new Picker("Compare with", (versus) => page.set({ versus: versus || null, "is.change": null }));
  const changed = () =>
    indices(page.samples.size).filter(
      (index) => !page.columns.get("change").isPlain(page.columns.get("change").values[index]),
    );
  const shows = () => [page.probe, held.title, `${page.stepUnit} ${page.step}`];
  const options = { controls: picker.element, table: () => sampleRows(page, changed()), shows, optional: true };
  const card = new Card(page, "changes", "What changed", options);
  const sides = [0, 1].map((number) => {
    const members = () => held.sides[number].members;
    const scatter = new Scatter(page, number ? "The samples at the selected step" : "The samples on the other side", {
      zoomName: `side_zoom_${number}`,
      describe: (point) => members()[point] >= 0 && sampleTooltip(page, members()[point], page.columns.get("change")),
      onOpen: (point) => members()[point] >= 0 && page.openSample(members()[point]),
      onSelect: (points) =>
        lasso(
          page,
          points.map((point) => members()[point]),
        ),
    });
    return { scatter, title: h("h3") };
  });
  const [pictures, key] = [
    h(
      "div.row.halves",
      sides.map(({ scatter, title }) => h("div.side", title, scatter.element)),
    ),
    h("div.key"),
  ];
  card.body.append(key, pictures);

  async function fetchBoth(samples, versus, method, onProgress) {
    const other = await fetchOtherSide(page, samples, versus);
    const places = matched(samples, other.samples);
    const ourPlaces = new Int32Array(other.samples.size).fill(-1);
    for (const [index, place] of places.entries()) if (place >= 0) ourPlaces[place] = index;
    const framesOf = (table, step) => {
      const layer = table === samples ? page.layer : table.info.default_layer;
      return method && answerOrNull("trajectory", table.framesQuestion(layer, method, step), onProgress);
    };
    const [theirs, ours] = await Promise.all([
      framesOf(other.samples, other.step),
      framesOf(samples, page.verdict?.step),
    ]);
    const place = historyPlace(other.samples, other.step);
    const outcomes = errorsAt(other.samples, place);
    if (!outcomes) throw new Refusal("The other side has no predictions.");
    const both = theirs &&
      ours && [
        { trajectory: theirs, members: other.samples.membersOf(theirs).map((each) => ourPlaces[each]) },
        { trajectory: ours, members: samples.membersOf(ours) },
      ];
    const baseline = {
      samples,
      step: other.samples === samples ? other.step : -Infinity,
      outcomes: Array.from(places, (each) => outcomes[each] ?? null),
    };
    return { ...other, baseline, sides: both };
  }

  function take(found) {
    held = found;
    page.baseline = found?.baseline;
    card.body.hidden = card.downloads.hidden = !found;
    page.refresh();
  }

  function load(samples, history, asked) {
    if (samples?.kind !== "classes" || !samples.labels || !history?.predictions) return card.hide();
    const stride = Math.ceil(history.steps.length / MOST_STEPS_OFFERED);
    const steps = history.steps.filter((_, place) => (history.steps.length - 1 - place) % stride === 0);
    const others = [
      ...runs.filter((name) => name !== page.name).map((name) => [`run:${name}`, name]),
      ...(steps.length > 1 ? steps : []).map((step) => [`step:${step}`, `${capital(page.stepUnit)} ${step}`]),
    ];
    if (asked?.startsWith("run:") && source.live && !runs.includes(asked.slice(4)))
      others.unshift([asked, asked.slice(4)]);
    if (!others.length) return card.hide();
    card.explain(null);
    const versus = picker.offer([["", "Compare with…"], ...others], asked);
    card.caption.textContent =
      "Choose another step or run, to see the samples that one gets right and the other wrong.";
    if (versus !== held?.versus || !versus) take(null);
    if (!versus) return card.cancel();
    const fetch = (onProgress) => fetchBoth(samples, versus, chosenMethod(page), onProgress);
    Object.assign(card, { optional: false }); // the user asked, so a refusal is shown
    card.load(versus, fetch, (found) => take({ ...found, versus }));
  }

  function draw(_held, column, selection, opened) {
    if (!held || !column || held.baseline.samples !== page.samples) return;
    const now = `${held.samples === page.samples ? "" : "this run, "}${page.stepUnit} ${page.samples.history.steps[historyPlace(page.samples, page.step)]}`;
    const order = comesFirst(held.baseline, page.step) ? [held.title, now] : [now, held.title];
    sides[0].title.parentElement.style.order = Number(order[0] === now);
    card.caption.textContent = `From ${order.join(" to ")}: a mended sample has become right, and a broken one wrong.`;
    const whole = colouring(column, indices(page.samples.size));
    setChildren(
      key,
      keyContents(whole, page.get("is.change"), (value) => page.set({ "is.change": value, from: null })),
    );
    pictures.hidden = !held.sides;
    held.sides?.forEach(({ trajectory, members }, number) => {
      const wanted = number ? page.step : held.step;
      const frame = frameAt(trajectory, wanted);
      const drawn = frame.step === wanted ? "" : `, drawn as at ${frame.step}`;
      sides[number].title.textContent = (number ? now : held.title) + drawn;
      sides[number].scatter.show(frame, colouring(column, members, selection?.mask), {
        opened: opened < 0 ? -1 : members.indexOf(opened),
      });
    });
  }

  if (source.live) {
    answerOrNull("runs", { limit: 100 }).then((listing) => {
      runs = listing?.runs.filter((run) => run.steps).map((run) => run.name) ?? [];
      page.refresh();
    });
  }
  page.watch(
    () => [page.samples, page.samples?.history, page.get("versus"), page.layer, page.get("method"), runs],
    load,
  );
  card.watchInView(() => [held, page.columns.get("change"), page.selection, page.opened], draw);
  return card.element;
}
