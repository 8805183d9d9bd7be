// How embedded samples are coloured: by class, by a value, or by the model's errors.
import { count, extent, known, percent, svg } from "../core/dom.js";
import { theme } from "../core/theme.js";
import { SHAPES, sprite } from "./scatter.js";

export const MOST_IN_KEY = 20;

export const className = (samples, label) => (label < 0 ? "no label" : (samples.class_names?.[label] ?? String(label)));

/** Past the palette's end colours repeat, with another shape. */
const classMark = (rank) => [theme.colour(rank), Math.floor(rank / theme.palette.length)];

/** The rows of each class, in the order of the class numbers. */
function classMembers(labels) {
  const members = new Map([...new Set(labels)].sort((a, b) => a - b).map((label) => [label, []]));
  labels.forEach((label, index) => members.get(label).push(index));
  return members;
}

/** The ways to colour this frame, as [value, text] pairs. */
export function colourings(samples, frame) {
  const { kind } = samples;
  return [
    kind === "classes" && ["labels", "Colour by class"],
    kind === "targets" && ["labels", "Colour by target"],
    (frame.errors || (kind === "classes" && frame.predictions)) && ["errors", "Colour by error"],
    frame.predictions && ["predictions", "Colour by prediction"],
  ].filter(Boolean);
}

/** What `Scatter.show` needs, and the `key`: entries with a name and a mark, or the `range` of a ramp. */
export function colouring(by, samples, frame, highlighted) {
  const values = { labels: samples.labels, predictions: frame.predictions, errors: frame.errors }[by];
  const all = [...frame.x.keys()];
  if (by === "errors" && !values) return byMistake(samples, frame, all);
  if (!values) return { sprites: all.map(() => sprite(theme.colour(0))), order: all, labels: [], key: [] };
  if (by === "errors" || samples.kind === "targets") {
    const [low, high] = extent(values);
    const graded = (value) => (known(value) ? theme.graded(0.15 + (0.85 * (value - low)) / (high - low || 1)) : theme.faint);
    return { sprites: values.map((value) => sprite(graded(value))), order: all, labels: [], key: [], range: [low, high] };
  }
  return byClass(samples, values, all, highlighted);
}

function byClass(samples, values, all, highlighted) {
  const members = classMembers(values);
  // By the class's number, so that it keeps its colour in every probe and panel.
  const mark = (label) => (label < 0 ? [theme.faint, 0] : classMark(label));
  const key = [...members.keys()].map((label) => ({ label, name: className(samples, label), mark: mark(label) }));
  const isLit = (label) => !members.has(highlighted) || label === highlighted;
  // Among many classes, one's few points need a colour that cannot be missed.
  const litMark = (mark) => (members.has(highlighted) && key.length > MOST_IN_KEY ? [theme.test, 0] : mark);
  const spriteOf = new Map(key.map(({ label, mark }) => [label, isLit(label) ? sprite(...litMark(mark)) : sprite(theme.faint)]));
  const named = key.length > MOST_IN_KEY ? [] : key.filter(({ label }) => label >= 0 && isLit(label));
  return {
    sprites: values.map((label) => spriteOf.get(label)),
    order: members.has(highlighted) ? [...all.filter((index) => !isLit(values[index])), ...members.get(highlighted)] : all,
    labels: named.map(({ label, name }) => [name, members.get(label)]),
    enlarged: key.length > MOST_IN_KEY ? members.get(highlighted) : null,
    key,
  };
}

function byMistake(samples, frame, all) {
  const isWrong = (index) => samples.labels[index] >= 0 && samples.labels[index] !== frame.predictions[index];
  const [wrong, rest] = [all.filter(isWrong), all.filter((index) => !isWrong(index))];
  const labelled = samples.labels.filter((label) => label >= 0).length;
  const marks = [[theme.faint, 0], [theme.test, 1]];
  const key = [
    { name: labelled < all.length ? "right, or no label" : "right", mark: marks[0] },
    { name: `wrong: ${count(wrong.length)} of ${count(labelled)} (${percent(wrong.length / (labelled || 1))})`, mark: marks[1] },
  ];
  return { sprites: all.map((index) => sprite(...marks[Number(isWrong(index))])), order: [...rest, ...wrong], labels: [], key };
}

export function swatch([colour, shape]) {
  return svg("svg", { class: "swatch", viewBox: "-1.4 -1.4 2.8 2.8", "aria-hidden": "true" }, svg("path", { d: SHAPES[shape % SHAPES.length], fill: colour }));
}
