// Building elements and writing numbers. Text only ever enters the page as text nodes.

export function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** `h("p.note", {title}, ...children)`. The attributes may be left out, and empty children are skipped. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fillElement(element, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}

export function svg(tag, attributes, ...children) {
  return fillElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(label, onclick, attributes = {}) {
  return h("button.quiet", { type: "button", onclick, ...attributes }, label);
}

/** A drop-down list, which hides itself when there is nothing to choose. */
export class Picker {
  constructor(label, onPick, { labelled = false } = {}) {
    this.select = h("select", { "aria-label": label, onchange: () => onPick(this.select.value) });
    this.element = h("label.picker", { hidden: true }, labelled && h("span", label), this.select);
  }

  /** `options` are [value, text] pairs. Returns `wanted` if it is among them, else the first value. */
  offer(options, wanted) {
    const listed = JSON.stringify(options);
    // Rebuilding the list would close it under the user's hand.
    if (listed !== this.listed) setChildren(this.select, options.map(([value, text]) => h("option", { value }, text)));
    this.listed = listed;
    this.element.hidden = options.length < 2;
    return (this.select.value = options.some(([value]) => value === wanted) ? wanted : options[0]?.[0]);
  }
}

/** `columns` are [heading, cell(row), {numeric, hint, optional}]. An optional column goes first in a narrow window. */
export function dataTable(columns, rows, rowAttributes = () => ({})) {
  const classes = ({ numeric, optional } = {}) => [numeric && "numeric", optional && "optional"].filter(Boolean).join(" ");
  const headings = columns.map(([text, , how]) => h("th", { scope: "col", class: classes(how), title: how?.hint }, text));
  const line = (row) => h("tr", rowAttributes(row), columns.map(([, cell, how]) => h("td", { class: classes(how) }, cell(row))));
  return h("div.scroll", h("table.data", h("thead", h("tr", headings)), h("tbody", rows.map(line))));
}

export const NOTHING = "–";
export const known = (value) => value != null;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const count = (value) => value.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
/** Long names often differ only at their ends, so the middle goes. */
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, Math.ceil(0.6 * most) - 1)}…${text.slice(-Math.floor(0.4 * most))}` : text);
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
export const fixed = (value) => (known(value) ? value.toFixed(2).replace("-", "−") : NOTHING);
export const percent = (value) => (known(value) ? `${(100 * value).toFixed(Math.abs(value) < 1 ? 1 : 0)}%` : NOTHING);
export const pValue = (value) => (known(value) ? (value < 0.001 ? "< 0.001" : value.toFixed(3)) : NOTHING);

export function number(value) {
  if (!known(value)) return NOTHING;
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e6)) return value.toExponential(2).replace("-", "−");
  return value.toLocaleString("en", { maximumSignificantDigits: 4 }).replace("-", "−");
}

/** The index of the value that is closest to `wanted`. */
export function nearest(values, wanted) {
  return values.reduce((best, value, index) => (Math.abs(value - wanted) < Math.abs(values[best] - wanted) ? index : best), 0);
}

export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) if (known(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

export function notesList(notes) {
  if (!notes?.length) return null;
  return h("details.notes", h("summary", plural(notes.length, "note")), h("ul", notes.map((note) => h("li", note))));
}
