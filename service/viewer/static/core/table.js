// Tables whose headings sort them.
import { button, h } from "./dom.js";
import { count, plural } from "./format.js";
import { known, naturalOrder } from "./values.js";

/**
 * A column is `{title, cell(row), numeric, hint, optional}`. An optional one goes first in a narrow window.
 * One with a `name` can be sorted by: `sort` is that name, after a minus if it runs downwards.
 */
export function dataTable(columns, rows, { sort, onSort, rowAttributes = () => ({}) } = {}) {
  const shown = columns.filter(Boolean);
  const classes = ({ numeric, optional }) => [numeric && "numeric", optional && "optional"].filter(Boolean).join(" ");

  function heading(column) {
    const { name, title, hint, numeric } = column;
    const order = { [name]: "ascending", [`-${name}`]: "descending" }[sort];
    const isDownwards = order ? order === "ascending" : numeric;
    const onclick = () => onSort(isDownwards ? `-${name}` : name);
    const label = name && onSort ? h("button", { type: "button", onclick, "data-key": `sort ${name}` }, title) : title;
    return h("th", { scope: "col", class: classes(column), title: hint, "aria-sort": name && order }, label);
  }

  const line = (row) =>
    h(
      "tr",
      rowAttributes(row),
      shown.map((each) => h("td", { class: classes(each) }, each.cell(row))),
    );
  return h("div.scroll", h("table.data", h("thead", h("tr", shown.map(heading))), h("tbody", rows.map(line))));
}

export const sortedName = (sort) => sort.replace(/^-/, "");

/** `rows` in the order that `sort` asks for. Those without a value come last either way. */
export function sortedBy(rows, sort, valueFor) {
  const sign = sort.startsWith("-") ? -1 : 1;
  return rows.toSorted((first, second) => {
    const a = valueFor(first);
    const b = valueFor(second);
    if (!known(a) || !known(b)) return known(b) - known(a);
    return sign * (typeof a === "string" || typeof b === "string" ? naturalOrder(a, b) : a - b);
  });
}

/** "1 to 20 of 300", with buttons to turn the page. `start` counts from 0. */
export function pager(start, size, total, noun, onTurn) {
  const isWhole = total <= size;
  const range = `${count(start + 1)} to ${count(Math.min(start + size, total))} of `;
  return [
    h("span.remark", !isWhole && range, plural(total, noun)),
    !isWhole && button("Previous", () => onTurn(Math.max(0, start - size)), { disabled: start === 0 }),
    !isWhole && button("Next", () => onTurn(start + size), { disabled: start + size >= total }),
  ];
}
