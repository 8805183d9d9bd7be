// Building elements. Text only ever enters the page as text nodes.
import { plural } from "./format.js";
import { known } from "./values.js";

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && known(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

/** Empty children are skipped. If a control with a `data-key` had the focus, its successor gets it. */
export function setChildren(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  if (focused) element.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  return element;
}

/** `h("p.note", {title}, ...children)`. The attributes may be left out. */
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
  return h("button.quiet", { type: "button", onclick, "data-key": label, ...attributes }, label);
}

/** A button that looks like a link. `key` tells it from the others of its panel. */
export function action(label, onclick, key = label) {
  return h("button.link", { type: "button", onclick, "data-key": key }, label);
}

/** A search box that shows and sets one part of the page's state. */
export function searchBox(page, name, label) {
  const oninput = () => page.set({ [name]: input.value || null });
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, oninput });
  page.watch(
    () => [page.get(name) ?? ""],
    (text) => Object.assign(input, input.value === text ? {} : { value: text }),
  );
  return input;
}

/** A drop-down list, which hides itself when there is nothing to choose. */
export class Picker {
  constructor(label, onPick, { labelled = false } = {}) {
    this.select = h("select", { "aria-label": label, onchange: () => onPick(this.select.value) });
    this.element = h("label.picker", { hidden: true }, labelled && h("span", label), this.select);
  }

  /** `options` are [value, text] pairs, or names. Returns `wanted` if it is among them, else the first value. */
  offer(options, wanted) {
    const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
    const listed = JSON.stringify(pairs);
    // Rebuilding the list would close it under the user's hand.
    if (listed !== this.listed)
      setChildren(
        this.select,
        pairs.map(([value, text]) => h("option", { value }, text)),
      );
    this.listed = listed;
    this.element.hidden = pairs.length < 2;
    const chosen = pairs.some(([value]) => value === wanted) ? wanted : pairs[0]?.[0];
    this.select.value = chosen;
    return chosen;
  }
}

export function notesList(notes) {
  if (!notes?.length) return null;
  return h(
    "details.notes",
    h("summary", plural(notes.length, "note")),
    h(
      "ul",
      notes.map((note) => h("li", note)),
    ),
  );
}

/** `facts` are [name, value] pairs. Those without a value are left out. */
export function factList(facts) {
  const given = facts.filter((fact) => fact && known(fact[1]) && fact[1] !== false);
  return h(
    "dl.pairs",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}
