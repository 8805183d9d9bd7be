// Which classes are taken for which at the selected step. A cell selects its samples.
import { Card } from "../../core/card.js";
import { h, setChildren } from "../../core/dom.js";
import { count, toldApart } from "../../core/format.js";
import { extent, known } from "../../core/values.js";
import { historyPlace } from "../../samples/columns.js";
import { selecting } from "../../samples/selection.js";
import { shownStep } from "./embedding.js";

const MOST_CLASSES = 12;

/** The cells that are not empty, each with its `label`, `prediction` and `rows`. */
function tally(labels, predictions) {
  const cells = new Map();
  labels.forEach((label, index) => {
    const prediction = predictions[index];
    if (!known(label) || !known(prediction)) return;
    const key = label * 2 ** 24 + prediction;
    if (!cells.has(key)) cells.set(key, { label, prediction, rows: 0 });
    cells.get(key).rows++;
  });
  return [...cells.values()];
}

/** Every class or, where they are many, those in the commonest mistakes. */
function shownClasses(cells) {
  const isRight = ({ label, prediction }) => Number(label === prediction);
  const worstFirst = cells.toSorted((a, b) => isRight(a) - isRight(b) || b.rows - a.rows);
  const all = [...new Set(worstFirst.flatMap(({ label, prediction }) => [label, prediction]))];
  return { total: all.length, classes: all.slice(0, MOST_CLASSES).sort((a, b) => a - b) };
}

export function confusionPanel(page) {
  let cells = [];
  let step = null;
  const named = (label) => page.samples.className(label);
  const table = () =>
    cells.map(({ label, prediction, rows }) => ({ step, label: named(label), prediction: named(prediction), rows }));
  const shows = () => [page.probe, `${page.stepUnit} ${step}`];
  const card = new Card(page, "confusion", "Confusion", { table, shows, optional: true });

  function cell(label, prediction, most) {
    const rows = cells.find((each) => each.label === label && each.prediction === prediction)?.rows;
    if (!rows) return h("td");
    const isPicked = page.get("is.label") === String(label) && page.get("is.prediction") === String(prediction);
    const onclick = () => page.set(selecting(page, isPicked ? {} : { "is.label": label, "is.prediction": prediction }));
    const words = `${count(rows)} labelled ${named(label)} and predicted ${named(prediction)}`;
    const attributes = { type: "button", onclick, title: words, "aria-label": words, "aria-pressed": String(isPicked) };
    const control = h(
      "button",
      { ...attributes, "data-key": `${label} ${prediction}`, class: label === prediction && "right" },
      count(rows),
    );
    control.style.setProperty("--share", Math.sqrt(rows / most));
    return h("td", control);
  }

  function draw(samples, predictions) {
    if (samples?.kind !== "classes" || !samples.labels || !predictions) return card.hide();
    card.explain(null);
    cells = tally(samples.labels, predictions);
    step = samples.history.steps[historyPlace(samples, page.step)];
    const { total, classes } = shownClasses(cells);
    const names = toldApart(classes.map(named), 16);
    const most = extent(cells.map(({ label, prediction, rows }) => (label === prediction ? 1 : rows)))[1];
    const head = h(
      "tr",
      h("td"),
      names.map((name) => h("th", { scope: "col" }, h("span", name))),
    );
    const line = (label, row) =>
      h(
        "tr",
        h("th", { scope: "row" }, names[row]),
        classes.map((prediction) => cell(label, prediction, most)),
      );
    const among = total > classes.length ? ` Of ${count(total)} classes, these are the most confused.` : "";
    card.caption.textContent = `Labels down the side and predictions along the top, at ${shownStep(page, step, page.step, "available")}.${among} ${samples.notes.join(" ")}`;
    setChildren(card.body, h("div.scroll", h("table.matrix", h("thead", head), h("tbody", classes.map(line)))));
  }

  const view = () => [
    page.samples,
    page.columns.get("prediction")?.values,
    page.step,
    page.get("is.label"),
    page.get("is.prediction"),
  ];
  card.watchInView(view, draw);
  return card.element;
}
