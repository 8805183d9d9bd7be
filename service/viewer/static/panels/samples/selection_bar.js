// The filters that make up the selection, always in view, each with a way to drop it.
import { button, h, setChildren } from "../../core/dom.js";
import { count } from "../../core/format.js";
import { filtersIn, filterText, selecting } from "../../samples/selection.js";

export function selectionBar(page) {
  const element = h("div.selection", { id: "selection", role: "status" });

  function chip([name, value]) {
    const text = filterText(page, name, value);
    const attributes = {
      type: "button",
      onclick: () => page.set({ [name]: null, from: null }),
      "aria-label": `Drop ${text}`,
    };
    return h("button.chip", attributes, h("span", text), "×");
  }

  function draw(selection) {
    element.hidden = !selection;
    if (!selection) return;
    const size = h("b", `${count(selection.members.length)} of ${count(page.samples.size)} selected`);
    setChildren(
      element,
      size,
      filtersIn(page.state).map(chip),
      button("Clear", () => page.set(selecting(page))),
    );
  }

  page.watch(() => [page.selection], draw);
  return element;
}
