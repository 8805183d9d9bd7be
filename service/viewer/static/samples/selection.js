// The one selection: the samples that pass every filter in the page's state.
// `q` is a search, `is.COLUMN` a value, `slice` a slice's name, and `lasso` a list of samples.
import { indices, known, remembering, those } from "../core/values.js";

const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const GOES_ON = 32;

const isFilter = (name) => ["q", "slice", "lasso"].includes(name) || name.startsWith("is.");
export const filtersIn = (state) => [...state].filter(([name]) => isFilter(name));

/** The change of state that removes every filter, and then sets `filters`. */
export function selecting(page, filters = {}) {
  return { ...Object.fromEntries(filtersIn(page.state).map(([name]) => [name, null])), from: null, ...filters };
}

/** Whole numbers as text for an address: the gaps between them, at five bits a letter. */
function packed(keys) {
  const letters = [];
  let previous = 0;
  for (const key of keys.toSorted()) {
    let gap = key - previous;
    for (; gap >= GOES_ON; gap >>= 5) letters.push(DIGITS[GOES_ON + (gap % GOES_ON)]);
    letters.push(DIGITS[gap]);
    previous = key;
  }
  return letters.join("");
}

/** True at each of the numbers. */
function unpacked(text) {
  const isHeld = [];
  let key = 0;
  let weight = 1;
  for (const letter of text) {
    const digit = DIGITS.indexOf(letter);
    key += (digit % GOES_ON) * weight;
    weight = digit < GOES_ON ? 1 : weight * GOES_ON;
    if (digit < GOES_ON) isHeld[key] = true;
  }
  return isHeld;
}

/** A lasso narrows the other filters' samples, and replaces an earlier lasso. One around nothing removes that. */
export function lasso(page, members) {
  const keys = those(members, (index) => index >= 0).map((index) => page.samples.keys[index]);
  page.set({ lasso: keys.length ? packed(keys) : null, from: null });
}

const lassoed = remembering(unpacked);

/** All that a search looks through, for each sample. */
const searchable = remembering((samples, previews) => {
  const texts = [samples.preview_kind === "text" && previews?.values, ...Object.values(samples.metadata)].filter(
    Boolean,
  );
  const label = (index) =>
    samples.kind === "classes" && known(samples.labels?.[index]) ? samples.className(samples.labels[index]) : "";
  return samples.ids.map((id, index) =>
    [id, label(index), ...texts.map((values) => values[index])].join("\n").toLowerCase(),
  );
});

/** The test that a filter makes of a sample's index. One whose data is not there passes nothing. */
function testOf(samples, columns, name, value) {
  if (name === "q") {
    const [texts, words] = [searchable(samples, samples.previews), value.toLowerCase().split(/\s+/)];
    return (index) => words.every((word) => texts[index].includes(word));
  }
  if (name === "lasso") {
    const isHeld = lassoed(value);
    return (index) => isHeld[samples.keys[index]];
  }
  if (name === "slice") {
    const ids = new Set(samples.slices?.rows.find((slice) => slice.name === value)?.sample_ids.map(String));
    return (index) => ids.has(String(samples.ids[index]));
  }
  const values = columns.get(name.slice(3))?.values ?? [];
  return (index) => known(values[index]) && String(values[index]) === value;
}

/** The `members` that pass, and a `mask` with a 1 for each. Null where there is no filter. */
export function selectionOf(samples, columns, filters) {
  if (!filters.length) return null;
  const tests = filters.map(([name, value]) => testOf(samples, columns, name, value));
  const members = tests.reduce((left, test) => those(left, test), indices(samples.size));
  const mask = new Uint8Array(samples.size);
  for (const index of members) mask[index] = 1;
  return { members, mask };
}

export function filterText({ samples, columns }, name, value) {
  if (name === "lasso") return "Lasso";
  if (name === "q") return `“${value.trim()}”`;
  if (name === "slice") return `Slice: ${value}`;
  const column = columns.get(name.slice(3));
  return `${column?.title ?? name.slice(3)}: ${column?.isClass ? samples.className(Number(value)) : value}`;
}
