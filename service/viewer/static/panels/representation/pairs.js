// A small PCA for every pair of classes, which shows the ones that the layer still confuses.
import { Card } from "../../core/card.js";
import { h, notesList, setChildren } from "../../core/dom.js";
import { toldApart } from "../../core/format.js";
import { source } from "../../core/source.js";
import { theme } from "../../core/theme.js";
import { clamp, nearest } from "../../core/values.js";
import { fitted, freshContext, isStretched, savePainting, sprite } from "../../figures/painting.js";
import { shownStep } from "../samples/embedding.js";

function paintPairs(context, pairs, width) {
  const { classes, panels } = pairs;
  const names = toldApart(pairs.names, 13);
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
          if (panel.labels[index] === label)
            context.fillRect(left + x[index] - dot / 2, top + y[index] - dot / 2, dot, dot);
        }
      }
    }
  }
  Object.assign(context, { font: `11px ${theme.font}`, textBaseline: "middle", globalAlpha: 1 });
  names.forEach((name, index) => {
    context.drawImage(sprite([theme.colour(pairs.colours[index]), 0]), gutter - 12, cell * (index + 0.5) - 5, 10, 10);
    Object.assign(context, { fillStyle: theme.ink, textAlign: "right" });
    context.fillText(name, gutter - 15, cell * (index + 0.5), gutter - 15);
    // Beside the diagonal, where it heads its column.
    if (index === names.length - 1) return;
    Object.assign(context, { fillStyle: theme.muted, textAlign: "left" });
    const left = gutter + cell * (index + 1) + 5;
    context.fillText(name, left, cell * (index + 0.5), width - left);
  });
}

export function pairsPanel(page) {
  let pairs = null;
  const canvas = h("canvas.grid", { role: "img", "aria-label": "A PCA of each pair of classes" });
  const paint = (context) => paintPairs(context, pairs, canvas.clientWidth);
  const figure = { save: (name, title) => savePainting(canvas, paint, { name, title }) };
  const shows = () => [page.probe, page.layer, `${page.stepUnit} ${pairs.step}`];
  const card = new Card(page, "pairs", "Pairs of classes", { table, figure, shows, optional: true, later: true });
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
    paint(freshContext(canvas));
  }

  function render(answer) {
    // The embedding's colours, unless two of these classes would then share one.
    const areDistinct = new Set(answer.classes.map((label) => theme.colour(label))).size === answer.classes.length;
    pairs = { ...answer, colours: areDistinct ? answer.classes : [...answer.classes.keys()] };
    card.element.dataset.step = pairs.step;
    const what = `A PCA of each two classes at ${shownStep(page, pairs.step, page.step, "available")}, and of each alone on the diagonal.`;
    card.caption.textContent = `${what} Where colours mix, the layer hardly tells them apart. ${pairs.selection ?? ""}`;
    setChildren(card.foot, notesList(pairs.notes));
    draw();
  }

  function load(probe, layer, wanted) {
    const { choice, info } = page;
    if (!info.probes.find(({ name }) => name === probe)?.has_classes || !source.offers("pairs", choice)) {
      card.cancel();
      return card.hide();
    }
    const sound = page.steps.filter((each) => !info.diverged_steps.includes(each));
    const step = source.nearestStep("pairs", choice, sound[nearest(sound, wanted)]);
    card.load(`${probe} ${layer}`, (onProgress) => source.get("pairs", { ...choice, step }, onProgress), render);
  }

  card.watchInView(() => [page.probe, page.layer, page.step], load);
  page.onResize(card.body, () => isStretched(canvas) && draw());
  return card.element;
}
