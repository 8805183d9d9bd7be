// How points are coloured by a column of values, and the key to those colours.
import { h, Picker } from "../core/dom.js";
import { count, number, percent, plural, toldApart } from "../core/format.js";
import { sortedBy } from "../core/table.js";
import { theme } from "../core/theme.js";
import { extent, indices, known, those } from "../core/values.js";
import { swatch } from "./painting.js";

const MOST_IN_KEY = 20;
const MOST_FOR_A_LABEL = 500; // points whose median places it
const GRADES = 32;

/** Past the palette's end colours repeat, with another shape. */
export const rankMark = (rank) => [theme.colour(rank), Math.floor(rank / theme.palette.length)];
const gradeMark = (share) => [theme.graded(0.2 + 0.8 * share), 0];

/**
 * The look of the points whose places in the table are `members`: see `paintPoints`. It has a `key` of entries, or the
 * `range` of a ramp. Where there is a selection, the points outside it are grey and behind.
 */
export function colouring(column, members, selected) {
  const whole = wholeLook(column, members);
  const markOf = whole.markOf.slice();
  const isLit = (point) => selected[members[point]] === 1;
  const standsOut = selected ? isLit : (point) => !column?.isPlain?.(whole.values[point]);
  const [behind, front] = [those(whole.order, (point) => !standsOut(point)), those(whole.order, standsOut)];
  if (selected) for (const point of behind) markOf[point] = whole.marks.length;
  const order = new Int32Array(members.length);
  order.set(behind);
  order.set(front, behind.length);
  const marks = [...whole.marks, [theme.faint, 0]];
  return { ...whole, marks, markOf, order, front: front.length, labels: selected ? [] : whole.labels };
}

const wholeLooks = new WeakMap();

/** What no selection changes. It is kept for as long as its points are shown by the same column. */
function wholeLook(column, members) {
  const kept = wholeLooks.get(members);
  if (kept && kept.column === column && kept.isDark === theme.dark) return kept;
  const values = Array(members.length);
  for (let point = 0; point < members.length; point++) values[point] = column?.values[members[point]] ?? null;
  const look = !column ? plainLook(values) : column.isNumber ? rampLook(values) : categoryLook(column, values);
  const order = column?.isNumber ? byMark(indices(members.length), look.markOf) : indices(members.length);
  const labels = column?.isClass ? labelsOf(look) : [];
  wholeLooks.set(members, { ...look, column, values, order, labels, isDark: theme.dark });
  return wholeLooks.get(members);
}

function plainLook(values) {
  return { marks: [rankMark(0)], markOf: new Int32Array(values.length), key: [] };
}

function rampLook(values) {
  const [low, high] = extent(values);
  const grade = (value) => (known(value) ? 1 + Math.round(((GRADES - 1) * (value - low)) / (high - low || 1)) : 0);
  const marks = [[theme.faint, 0], ...Array.from(indices(GRADES), (each) => gradeMark(each / (GRADES - 1)))];
  return { marks, markOf: new Int32Array(values.map(grade)), key: [], range: low <= high ? [low, high] : null };
}

/** High values on top. */
function byMark(points, markOf) {
  const grades = Array.from({ length: GRADES + 1 }, () => []);
  for (const point of points) grades[markOf[point]].push(point);
  return grades.flat();
}

function categoryLook(column, values) {
  const distinct = sortedBy([...new Set(values)], "", (value) => value);
  const places = new Map(distinct.map((value, place) => [value, place]));
  const markOf = new Int32Array(values.map((value) => places.get(value)));
  const sizes = new Int32Array(distinct.length);
  for (const place of markOf) sizes[place]++;
  const names = distinct.map((value) => (known(value) ? column.text(value) : "none"));
  const short = distinct.length > MOST_IN_KEY ? names : toldApart(names, 28);
  // A class goes by its number, so that it keeps its colour in every probe and panel.
  const mark = (value, place) => column.mark?.(value) ?? rankMark(column.isClass ? value : place);
  const marks = distinct.map((value, place) => (known(value) ? mark(value, place) : [theme.faint, 0]));
  const counted = (place) => ` ${count(sizes[place])} (${percent(sizes[place] / values.length)})`;
  const key = distinct.map((value, place) => {
    return { value, mark: marks[place], name: short[place] + (column.isCounted ? counted(place) : "") };
  });
  return { marks, markOf, key };
}

function labelsOf({ key, markOf }) {
  if (key.length > MOST_IN_KEY) return [];
  const members = key.map(() => []);
  const stride = Math.ceil(markOf.length / (MOST_FOR_A_LABEL * key.length));
  markOf.forEach((place, point) => {
    if (members[place].length < 20 || point % stride === 0) members[place].push(point);
  });
  return key.flatMap(({ value, name }, place) => (known(value) ? [[name, members[place]]] : []));
}

/** The key of a picture that is saved, as `savePainting` takes it. */
export function savedKey({ column, key, range }) {
  if (!column) return [];
  const grade = (share) => ({ name: number(range[0] + share * (range[1] - range[0]), 3), mark: gradeMark(share) });
  const many = [{ name: `${count(key.length)} values, so colours repeat` }];
  return [
    { name: column.title },
    ...(range ? [1, 0.75, 0.5, 0.25, 0].map(grade) : key.length > MOST_IN_KEY ? many : key),
  ];
}

/** The key under a picture. A click on an entry calls `onPick(value)`, and `picked` is the one that shows as chosen. */
export function keyContents({ column, key, range }, picked, onPick) {
  if (range) {
    const ramp = h("i.ramp");
    ramp.style.background = `linear-gradient(90deg, ${[0, 0.25, 0.5, 0.75, 1].map((share) => gradeMark(share)[0])})`;
    return h("span", `${column.title} `, number(range[0], 3), ramp, number(range[1], 3));
  }
  if (key.length > MOST_IN_KEY) {
    const finder = new Picker(`Find a ${column.isClass ? "class" : "value"}`, (value) => onPick(value || null));
    finder.select.dataset.key = "finder";
    const entries = key.filter(({ value }) => known(value)).map(({ value, name }) => [String(value), name]);
    finder.offer([["", "All"], ...entries], picked);
    return [
      finder.element,
      h("span", `${plural(entries.length, ...(column.isClass ? ["class", "classes"] : ["value"]))}, so colours repeat`),
    ];
  }
  return key.map(({ value, name, mark }) => {
    if (!known(value)) return h("span", swatch(mark), name);
    const isPicked = String(value) === picked;
    const onclick = () => onPick(isPicked ? null : value);
    const attributes = { type: "button", onclick, "data-key": `key ${value}`, "aria-pressed": String(isPicked) };
    return h("button", attributes, swatch(mark), name);
  });
}
