// A sample as the user knows it: its image or its text.
import { factList, h, setChildren } from "../core/dom.js";
import { cellText } from "./columns.js";

/** An element that fills itself once the preview is there. Null for a probe without previews. */
export function previewElements(samples, wanted) {
  if (!samples.preview_kind) return wanted.map(() => null);
  const isImage = samples.preview_kind === "image";
  const elements = wanted.map(() => h(isImage ? "span.preview.image" : "span.preview.text", { "aria-busy": "true" }));
  samples.previewsOf(wanted).then((values) => {
    for (const [place, element] of elements.entries()) {
      element.removeAttribute("aria-busy");
      const value = values[place];
      // The browser tells PNG, JPEG and WebP apart itself, and runs no script in an image.
      const image = () => h("img", { src: `data:image/png;base64,${value}`, alt: samples.nameOf(wanted[place]) });
      setChildren(element, isImage && value ? image() : value);
    }
  });
  return elements;
}

/** A tooltip's contents. `shown` is the column that colours the picture. */
export function sampleTooltip({ samples, columns }, index, shown) {
  const named = new Set([...["label", "prediction", "loss"].map((name) => columns.get(name)), shown]);
  const facts = [...named].filter(Boolean).map((column) => [column.title, cellText(column, index)]);
  return [previewElements(samples, [index]), factList([["Sample", samples.nameOf(index)], ...facts])];
}

/** Buttons that show samples side by side, each with its preview over a line that `caption(index, place)` gives. */
export function sampleTiles(samples, wanted, caption, onOpen, opened) {
  const previews = previewElements(samples, wanted);
  const tiles = wanted.map((index, place) => {
    const attributes = { type: "button", onclick: () => onOpen(index), "aria-pressed": String(index === opened) };
    const face = previews[place] ?? h("b", samples.nameOf(index));
    const about = { title: samples.nameOf(index), "data-key": `sample ${samples.keys[index]}` };
    return h("button.tile", { ...attributes, ...about }, face, h("small", caption(index, place)));
  });
  return h("div.tiles", { "data-kind": samples.preview_kind ?? "none" }, tiles);
}
