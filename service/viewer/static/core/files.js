// Saving tables and figures from the page itself, so that a report can do it too.
import { h } from "./dom.js";
import { theme } from "./theme.js";

export function saveAddress(address, name) {
  h("a", { href: address, download: name.replace(/[^\p{L}\p{N}._-]+/gu, "-") }).click();
}

export function saveBlob(blob, name) {
  const address = URL.createObjectURL(blob);
  saveAddress(address, name);
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

/** No text opens as a formula in a spreadsheet. */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${(/^[=+\-@\t\r]/.test(value) ? "'" : "") + value.replaceAll('"', '""')}"`;
}

export function saveTable(rows, name) {
  const columns = [...new Set(rows.flatMap(Object.keys))];
  const lines = [columns, ...rows.map((row) => columns.map((column) => row[column]))];
  // Without the byte-order mark, Excel misreads names in other scripts.
  saveBlob(new Blob(["\ufeff", ...lines.map((cells) => cells.map(csvCell).join(",") + "\n")], { type: "text/csv" }), name);
}

/** `draw(context)` paints a picture of this size, which is saved at twice the resolution. */
export function savePainting(width, height, draw, name) {
  const canvas = h("canvas", { width: 2 * width, height: 2 * height });
  const context = canvas.getContext("2d");
  context.scale(2, 2);
  context.fillStyle = theme.surface;
  context.fillRect(0, 0, width, height);
  draw(context);
  canvas.toBlob((blob) => saveBlob(blob, name));
}
