// The samples in two dimensions at the selected step.
import { Card } from "../../core/card.js";
import { button, h, notesList, Picker, setChildren } from "../../core/dom.js";
import { plural } from "../../core/format.js";
import { source } from "../../core/source.js";
import { indices, known, nearest, remembering } from "../../core/values.js";
import { colouring, keyContents } from "../../figures/colouring.js";
import { Scatter } from "../../figures/scatter.js";
import { historyPlace, labelColumn, sampleRows } from "../../samples/columns.js";
import { sampleTooltip } from "../../samples/previews.js";
import { lasso } from "../../samples/selection.js";

const BY_PROBE = "probe";
const NOT_COLOURS = new Set(["suggested_label", "confidence", "variability"]);
const MANY_ROWS = 20_000; // beyond this, one frame is shown while the others are computed

function offeredMethods(page) {
  const hasClasses = page.info.probes.find(({ name }) => name === page.probe).has_classes;
  const isHeld = ({ name }) => source.offers("trajectory", { ...page.choice, method: name });
  return page.info.methods.filter((method) => (hasClasses || !method.needs_labels) && isHeld(method));
}

export function chosenMethod(page) {
  const offered = offeredMethods(page);
  return offered.find(({ name }) => name === page.get("method")) ?? offered[0];
}

/** The column that colours the samples: the one that was asked for, else the first. */
export function chosenColumn(page) {
  return page.columns.get(page.get("colour")) ?? page.columns.values().next().value;
}

export const frameAt = ({ frames }, step) =>
  frames[
    nearest(
      frames.map((frame) => frame.step),
      step,
    )
  ];

/** `epoch 7`, or `epoch 5, the nearest that was embedded`. */
export function shownStep(page, shown, wanted, why) {
  return `${page.stepUnit} ${shown}${shown === wanted ? "" : `, the nearest ${why}`}`;
}

export function embeddingPanel(page) {
  /** The trajectory, and for each point its `members` place in the table. With several probes, its `owners` table. */
  let held = null;
  let frame = null;
  const ownerOf = (point) => held.owners?.[point] ?? { samples: held.samples, index: held.members[point] };
  const scatter = new Scatter(page, "Embedded samples", {
    zoomName: "zoom",
    describe,
    onOpen: (point) => page.openSample(ownerOf(point).index, ownerOf(point).samples),
    onSelect: (points) =>
      held.samples === page.samples &&
      lasso(
        page,
        points.map((point) => held.members[point]),
      ),
  });
  const methods = new Picker("Method", (method) => page.set({ method, frames: null, zoom: null }));
  const colours = new Picker("Colour", (colour) =>
    page.set({ colour, ...((colour === BY_PROBE) !== isByProbe() && { zoom: null }) }),
  );
  const shows = () => [
    page.probe,
    page.layer,
    held.method.name,
    `${page.stepUnit} ${frame.step}`,
    colours.select.value,
  ];
  const card = new Card(page, "embedding", "Embedding", {
    controls: [methods.element, colours.element],
    table,
    figure: scatter,
    shows,
  });
  const [key, remark, notes] = [h("div.key"), h("span.remark"), h("div")];
  const moreFrames = () => Math.min(page.info.most_frames, 4 * held.trajectory.frames.length);
  const more = button("Embed more steps", () => page.set({ frames: moreFrames() }), { hidden: true });
  const here = button("Embed this step", () => page.set({ embedded: page.step }), { hidden: true });
  card.body.append(scatter.element, key);
  card.foot.append(remark, here, more, notes);

  const hasOtherProbes = () =>
    page.heldProbes.length > 1 && source.offers("probes_together", { run: page.name, layer: page.layer });
  const isByProbe = () => page.get("colour") === BY_PROBE && hasOtherProbes();

  function describe(point) {
    const { samples, index } = ownerOf(point);
    if (samples === page.samples) return sampleTooltip(page, index, chosenColumn(page));
    const probe = { title: "Probe", values: { [index]: samples.probe }, text: String };
    return sampleTooltip({ samples, columns: new Map([["label", labelColumn(samples)]]) }, index, probe);
  }

  function table() {
    const points = indices(held.members.length).filter((point) => held.members[point] >= 0);
    const coordinate = (axis, place) => frame.centre[Number(axis === "y")] + frame.scale * frame[axis][points[place]];
    const placed = (_, place) => ({ step: frame.step, x: coordinate("x", place), y: coordinate("y", place) });
    return sampleRows(
      page,
      points.map((point) => held.members[point]),
      placed,
    );
  }

  async function fetchOneProbe(samples, question, onProgress) {
    const trajectory = await source.get("trajectory", question, onProgress);
    return { trajectory, members: samples.membersOf(trajectory) };
  }

  async function fetchAllProbes(samples, { run, layer, step }, onProgress) {
    const trajectory = await source.get("probes_together", { run, layer, step }, onProgress);
    const tables = await Promise.all(trajectory.probes.map(({ name }) => page.samplesOf(name)));
    const owners = trajectory.probes.flatMap((probe, at) =>
      Array.from(tables[at].membersOf(probe), (index) => ({ samples: tables[at], index })),
    );
    return {
      trajectory,
      owners,
      members: Int32Array.from(owners, (owner) => (owner.samples === samples ? owner.index : -1)),
    };
  }

  function load(samples, layer, _method, byProbe, frames, step) {
    if (!samples) return;
    const method = byProbe ? page.info.methods.find(({ name }) => name === "pca") : chosenMethod(page);
    methods.offer(
      (byProbe ? [method] : offeredMethods(page)).map(({ name, title }) => [name, title]),
      method?.name,
    );
    if (!method) {
      card.explain("This report holds no embedding of these rows.");
      return page.onTopLoaded();
    }
    const question = samples.framesQuestion(layer, method, step, frames);
    const show = (found) => {
      held = { ...found, samples, method };
      card.explain(null);
      card.caption.textContent = `${method.title}. ${method.summary}`;
      more.hidden = !source.live || byProbe || question.frames >= Math.min(page.steps.length, page.info.most_frames);
      const { command } = held.trajectory;
      const repeat = command && h("details.notes", h("summary", "As a command"), h("code", command));
      setChildren(notes, repeat, notesList(held.trajectory.notes));
      page.refresh();
      page.onTopLoaded();
    };
    const fetch = async (onProgress) => {
      if (byProbe) return fetchAllProbes(samples, question, onProgress);
      if (held?.samples.probe !== samples.probe && method.is_quick && samples.rows.length > MANY_ROWS) {
        show(await fetchOneProbe(samples, { ...question, frames: 1, step: page.step }));
      }
      return fetchOneProbe(samples, question, onProgress);
    };
    card.load(JSON.stringify([byProbe, { ...question, step: null }]), fetch, show).then(page.onTopLoaded);
  }

  const lookOf = remembering((held, column, selection) => {
    if (!held.owners) return colouring(column, held.members, selection?.mask);
    const probes = {
      name: BY_PROBE,
      title: "Probe",
      values: held.owners.map(({ samples }) => samples.probe),
      text: String,
    };
    return colouring(
      probes,
      indices(held.members.length),
      selection && held.members.map((index) => selection.mask[index]),
    );
  });

  function drawKey(look) {
    const name = `is.${look.column?.name}`;
    const onPick = (value) => (held.owners ? page.showProbe(value) : page.set({ [name]: value, from: null }));
    setChildren(key, keyContents(look, held.owners ? null : page.get(name), onPick));
  }

  function draw(_held, step, columns, selection, _colour, opened) {
    if (held?.samples !== page.samples) return;
    const choices = [...columns.values()].filter(({ name }) => !NOT_COLOURS.has(name));
    const option = ({ name, title, isMetadata }) => [name, `Colour by ${isMetadata ? title : title.toLowerCase()}`];
    const column = chosenColumn(page);
    colours.offer(
      [...choices.map(option), ...(hasOtherProbes() ? [[BY_PROBE, "Colour by probe"]] : [])],
      held.owners ? BY_PROBE : column?.name,
    );
    const look = lookOf(held, column, selection);
    const before = frame;
    frame = frameAt(held.trajectory, step);
    drawKey(look);
    scatter.show(frame, look, { opened: opened < 0 ? -1 : held.members.indexOf(opened), glide: frame !== before });
    card.element.dataset.step = frame.step;
    here.hidden = !source.live || frame.step === step || page.getNumber("embedded") === step;
    const share = (value) => `${Math.round(100 * value)}%`;
    const scoredAt = page.samples.history?.steps[historyPlace(page.samples, step)];
    setChildren(
      remark,
      `${plural(frame.x.length, "row")} of ${held.owners ? "all probes" : page.probe} at ${shownStep(page, frame.step, step, "that was embedded")}.`,
      column?.followsStep && scoredAt !== frame.step && ` The colours are of ${page.stepUnit} ${scoredAt}.`,
      known(frame.recall) && ` The picture keeps ${share(frame.recall)} of each one's nearest neighbours.`,
      known(frame.variance) && ` The picture holds ${share(frame.variance)} of their variance.`,
    );
  }

  const further = () => page.getNumber("embedded") ?? page.verdict?.step;
  page.watch(
    () => [page.samples, page.layer, page.get("method"), isByProbe(), page.getNumber("frames"), further()],
    load,
  );
  page.watch(() => [held, page.step, page.columns, page.selection, page.get("colour"), page.opened], draw);
  return card.element;
}
