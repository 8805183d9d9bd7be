// The samples in two dimensions at the selected step.
import { Card } from "../core/card.js";
import { button, count, h, known, nearest, notesList, number, Picker, plural, setChildren } from "../core/dom.js";
import { savePainting } from "../core/files.js";
import { source } from "../core/source.js";
import { theme } from "../core/theme.js";
import { className, colouring, colourings, MOST_IN_KEY, swatch } from "../figures/colouring.js";
import { Scatter, sprite } from "../figures/scatter.js";

export function embeddingPanel(page) {
  const state = { method: "pca", by: "labels", highlighted: null, frames: null, step: null };
  let samples, trajectory, frame, look, shownKey;
  const scatter = new Scatter(page, describe);
  const methods = new Picker("Method", (method) => (Object.assign(state, { method, frames: null }), load()));
  const colours = new Picker("Colour", (by) => ((state.by = by), draw(false)));
  const card = new Card(page, "embedding", "Embedding", { controls: [methods.element, colours.element], table, figure: { save } });
  const [key, remark, notes] = [h("div.key"), h("span.remark"), h("div")];
  const more = button("Embed more steps", () => ((state.frames = Math.min(page.info.most_frames, 4 * trajectory.frames.length)), load()), { hidden: true });
  const here = button("Embed this step", () => ((state.step = page.step), load()), { hidden: true });
  card.body.append(scatter.element, key);
  card.foot.append(remark, here, more, notes);
  const labelText = (value) => (samples.kind === "targets" ? number(value) : className(samples, value));

  function describe(index) {
    const facts = [
      ["Sample", String(samples.ids[index])],
      samples.positions && ["Position", String(samples.positions[index])],
      samples.labels && [samples.kind === "targets" ? "Target" : "Label", labelText(samples.labels[index])],
      frame.predictions && ["Prediction", labelText(frame.predictions[index])],
      frame.errors && ["Error", number(frame.errors[index])],
    ];
    return h("dl", facts.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]));
  }

  function table() {
    const cell = (values, index) => values && (samples.kind === "targets" ? values[index] : labelText(values[index]));
    return samples.ids.map((id, index) => ({
      step: frame.step,
      sample_id: id,
      ...(samples.positions && { position: samples.positions[index] }),
      label: cell(samples.labels, index),
      prediction: cell(frame.predictions, index),
      x: frame.centre[0] + frame.scale * frame.x[index],
      y: frame.centre[1] + frame.scale * frame.y[index],
    }));
  }

  function save(name) {
    const { clientWidth: width, clientHeight: height } = scatter.canvas;
    const entries = look.key.length <= MOST_IN_KEY ? look.key : [];
    const paint = (context) => {
      scatter.paint(context);
      Object.assign(context, { font: `12px ${theme.font}`, textAlign: "left", textBaseline: "middle", fillStyle: theme.ink });
      context.fillText(`${titleOf(trajectory.method)}, ${page.stepUnit} ${frame.step}`, width + 4, 20, 190);
      entries.forEach((entry, index) => {
        context.drawImage(sprite(...entry.mark), width + 4, 38 + 18 * index, 12, 12);
        context.fillText(entry.name, width + 22, 44 + 18 * index, 172);
      });
    };
    savePainting(width + 200, height, paint, name);
  }

  const titleOf = (name) => page.info.methods.find((method) => method.name === name).title;

  function highlight(label) {
    state.highlighted = label;
    draw(false);
  }

  function keyEntry({ label, name, mark }) {
    if (!known(label)) return h("span", swatch(mark), name);
    const onclick = () => highlight(state.highlighted === label ? null : label);
    return h("button", { type: "button", onclick, "data-label": label, title: "Show this class alone" }, swatch(mark), name);
  }

  function classFinder(entries) {
    const oninput = ({ target }) => highlight(entries.find((entry) => entry.name === target.value)?.label ?? null);
    const input = h("input", { type: "search", list: "classes", placeholder: "Find a class", "aria-label": "Find a class", oninput });
    const list = h("datalist", { id: "classes" }, entries.map((entry) => h("option", { value: entry.name })));
    return [input, list, h("span", `${count(entries.length)} classes, so colours repeat`)];
  }

  function rampKey([low, high]) {
    const ramp = h("i.ramp");
    ramp.style.background = `linear-gradient(90deg, ${[0.15, 0.35, 0.55, 0.75, 1].map((share) => theme.graded(share))})`;
    return h("span", number(low), ramp, number(high));
  }

  function drawKey() {
    const wanted = JSON.stringify([look.key, look.range, theme.dark]);
    // Rebuilt only when it changes, so that it keeps the keyboard's focus.
    if (wanted !== shownKey) {
      setChildren(key, look.range ? rampKey(look.range) : look.key.length > MOST_IN_KEY ? classFinder(look.key) : look.key.map(keyEntry));
    }
    shownKey = wanted;
    for (const entry of key.querySelectorAll("button")) entry.ariaPressed = Number(entry.dataset.label) === state.highlighted;
  }

  function draw(glide) {
    if (!trajectory) return;
    frame = trajectory.frames[nearest(trajectory.frames.map((each) => each.step), page.step)];
    look = colouring(colours.offer(colourings(samples, frame), state.by), samples, frame, state.highlighted);
    drawKey();
    scatter.show(frame, look, glide);
    card.element.dataset.step = frame.step;
    const share = (value) => `${Math.round(100 * value)}%`;
    const kept = [
      known(frame.recall) && ` The picture keeps ${share(frame.recall)} of each one's nearest neighbours.`,
      known(frame.variance) && ` The picture holds ${share(frame.variance)} of their variance.`,
    ];
    here.hidden = !source.live || frame.step === page.step || state.step === page.step;
    const where = `${page.stepUnit} ${frame.step}${frame.step === page.step ? "" : ", the nearest that was embedded"}`;
    setChildren(remark, `${plural(frame.x.length, "row")} of ${page.choice.probe} at ${where}.`, kept);
  }

  function load() {
    const { info, choice } = page;
    const hasClasses = info.probes.find((probe) => probe.name === choice.probe).has_classes;
    const offered = info.methods.filter(({ name, needs_labels }) => (hasClasses || !needs_labels) && source.offers("trajectory", { ...choice, method: name }));
    state.method = methods.offer(offered.map(({ name, title }) => [name, title]), state.method);
    const method = offered.find(({ name }) => name === state.method);
    if (!method) return card.explain("This report holds no embedding of these rows.");
    // Where only some steps are embedded, the server is asked to make the one that matters one of them.
    const isThinned = source.live && page.steps.length > (state.frames ?? method.frames);
    const parameters = { ...choice, method: state.method, frames: state.frames, step: isThinned ? (state.step ?? page.verdict?.step) : null };
    const fetchBoth = (onProgress) => Promise.all([source.get("samples", choice), source.get("trajectory", parameters, onProgress)]);
    card.load(JSON.stringify({ ...parameters, step: null }), fetchBoth, (answers) => {
      [samples, trajectory] = answers;
      card.caption.textContent = `${method.title}. ${method.summary}`;
      more.hidden = !isThinned || (state.frames ?? method.frames) >= info.most_frames;
      setChildren(notes, notesList(trajectory.notes));
      draw(true);
    });
  }

  page.on("data", load);
  page.on("step", () => draw(true));
  return card.element;
}
