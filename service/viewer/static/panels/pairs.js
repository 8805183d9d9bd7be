// A small PCA for every pair of classes, which shows the ones that the layer still confuses.
import { Card } from "../core/card.js";
import { clamp, h, nearest, notesList, setChildren, shortened } from "../core/dom.js";
import { savePainting } from "../core/files.js";
import { source } from "../core/source.js";
import { theme } from "../core/theme.js";
import { fitted, freshContext, isStretched, sprite } from "../figures/scatter.js";

function paintPairs(context, pairs, width) {
  const { classes, names, panels } = pairs;
  const gutter = Math.min(84, width / 5);
  const cell = Math.min((width - gutter) / classes.length, 170);
  const dot = clamp(cell / 2 / Math.sqrt(Math.max(...panels.map((panel) => panel.x.length))), 1.25, 4);
  for (const panel of panels) {
    const [left, top] = [gutter + cell * classes.indexOf(panel.first), cell * classes.indexOf(panel.second)];
    Object.assign(context, { strokeStyle: theme.line, globalAlpha: 1 });
    context.beginPath();
    context.roundRect(left + 1.5, top + 1.5, cell - 3, cell - 3, 4);
    context.stroke();
    const { x, y } = fitted(panel, cell, cell, Math.max(3, cell / 12));
    context.globalAlpha = 0.8;
    // Setting a colour costs more than a dot. The classes take a few turns, so that neither hides the other.
    const turn = Math.ceil(x.length / 4);
    for (let start = 0; start < x.length; start += turn) {
      for (const label of new Set([panel.first, panel.second])) {
        context.fillStyle = theme.colour(pairs.colours[classes.indexOf(label)]);
        for (let index = start; index < start + turn; index++) {
          if (panel.labels[index] === label) context.fillRect(left + x[index] - dot / 2, top + y[index] - dot / 2, dot, dot);
        }
      }
    }
  }
  Object.assign(context, { font: `11px ${theme.font}`, textBaseline: "middle", globalAlpha: 1 });
  names.forEach((name, index) => {
    context.drawImage(sprite(theme.colour(pairs.colours[index])), gutter - 12, cell * (index + 0.5) - 5, 10, 10);
    Object.assign(context, { fillStyle: theme.ink, textAlign: "right" });
    context.fillText(shortened(name, 13), gutter - 15, cell * (index + 0.5), gutter - 15);
    // Beside the diagonal, where it heads its column.
    if (index === names.length - 1) return;
    Object.assign(context, { fillStyle: theme.muted, textAlign: "left" });
    const left = gutter + cell * (index + 1) + 5;
    context.fillText(shortened(name, clamp(Math.floor((width - left) / 6), 3, 40)), left, cell * (index + 0.5), width - left);
  });
}

export function pairsPanel(page) {
  let pairs = null;
  const canvas = h("canvas.pairs", { role: "img", "aria-label": "A PCA of each pair of classes" });
  const save = (name) => savePainting(canvas.clientWidth, canvas.clientHeight, (context) => paintPairs(context, pairs, canvas.clientWidth), name);
  const card = new Card(page, "pairs", "Pairs of classes", { table, figure: { save } });
  card.body.append(canvas);

  function table() {
    const name = (label) => pairs.names[pairs.classes.indexOf(label)];
    const point = ({ first, second, labels, centre, scale, x, y }, index) => ({
      step: pairs.step,
      first: name(first),
      second: name(second),
      class: name(labels[index]),
      x: centre[0] + scale * x[index],
      y: centre[1] + scale * y[index],
    });
    return pairs.panels.flatMap((panel) => panel.labels.map((_, index) => point(panel, index)));
  }

  function draw() {
    const width = canvas.clientWidth;
    if (!pairs || !width) return;
    canvas.style.height = `${Math.min(width - Math.min(84, width / 5), 170 * pairs.classes.length)}px`;
    paintPairs(freshContext(canvas), pairs, width);
  }

  function describe() {
    const where = `${page.stepUnit} ${pairs.step}${pairs.step === page.step ? "" : ", the nearest at hand"}`;
    card.caption.textContent = `A PCA of each two classes at ${where}, and of each alone on the diagonal. Where colours mix, the layer hardly tells them apart. ${pairs.selection ?? ""}`;
  }

  function render(answer) {
    // The embedding's colours, unless two of these classes would then share one.
    const areDistinct = new Set(answer.classes.map((label) => theme.colour(label))).size === answer.classes.length;
    pairs = { ...answer, colours: areDistinct ? answer.classes : [...answer.classes.keys()] };
    card.element.dataset.step = pairs.step;
    setChildren(card.foot, notesList(pairs.notes));
    describe();
    draw();
  }

  function load(force) {
    const { choice } = page;
    card.element.hidden = !page.info.probes.find((probe) => probe.name === choice.probe).has_classes || !source.offers("pairs", choice);
    if (card.element.hidden) return card.cancel();
    const sound = page.steps.filter((each) => !page.info.diverged_steps.includes(each));
    const step = source.nearestStep("pairs", choice, sound[nearest(sound, page.step)]);
    if (pairs) describe();
    if (force || step !== asked) card.load(page.choiceKey, (onProgress) => source.get("pairs", { ...choice, step }, onProgress), render);
    asked = step;
  }

  let asked = null;
  page.on("data", () => load(true));
  page.onStepInView(card.element, () => load(false));
  page.onResize(card.body, () => isStretched(canvas) && draw());
  return card.element;
}
