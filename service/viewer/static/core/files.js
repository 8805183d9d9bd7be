// Saving tables and figures from the page itself, so that a report can do it too.
import { button, h, setChildren } from "./dom.js";
import { source } from "./source.js";

const KEEP_MILLISECONDS = 60_000;

/** A name that says what the file shows. Of a run's name it keeps the folders, which may be all that differs. */
export function fileName(parts, suffix) {
  const stem = parts.filter((part) => part || part === 0).join("-");
  return `${stem
    .replace(/\.(zarr|h5|hdf5)\b/g, "")
    .replace(/[^\p{L}\p{N}._]+/gu, "-")
    .replace(/^-|-$/g, "")}.${suffix}`;
}

export function saveAddress(address, name) {
  h("a", { href: address, download: name }).click();
}

export function saveBlob(blob, name) {
  const address = URL.createObjectURL(blob);
  saveAddress(address, name);
  setTimeout(() => URL.revokeObjectURL(address), KEEP_MILLISECONDS);
}

/** No text opens as a formula in a spreadsheet. */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${/^[=+\-@\t\r]/.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

export function saveTable(rows, name) {
  const columns = [...new Set(rows.flatMap(Object.keys))];
  const lines = [columns, ...rows.map((row) => columns.map((column) => row[column]))];
  const text = lines.map((cells) => `${cells.map(csvCell).join(",")}\n`).join("");
  // Without the byte-order mark, Excel misreads names in other scripts.
  saveBlob(new Blob(["\ufeff", text], { type: "text/csv" }), name);
}

/** A button that saves a file which the service makes. A report has none. */
export function serviceDownload(label, view, parameters, name, title) {
  const save = async () => {
    control.disabled = true;
    try {
      const onProgress = (share) => setChildren(control, `${label} ${Math.round(100 * share)}%`);
      saveBlob(await (await source.fetch(source.address(view, parameters), onProgress)).blob(), name);
    } catch (error) {
      alert(error.message);
    }
    Object.assign(control, { disabled: false, textContent: label });
  };
  const control = button(label, save, { title });
  return source.live && control;
}
