// The classes that do worst at the step to keep, and when each began to overfit.
import { Card } from "../../core/card.js";
import { action, h, setChildren } from "../../core/dom.js";
import { count, number, percent } from "../../core/format.js";
import { source } from "../../core/source.js";
import { dataTable, sortedBy, sortedName } from "../../core/table.js";
import { selecting } from "../../samples/selection.js";

const MOST_SHOWN = 10;
const FEWEST_SAMPLES = 5; // among many classes, rarer ones would fill the table by chance

export function classesPanel(page) {
  let rows = [];
  const options = { table: () => rows, shows: () => [page.probe], optional: true, later: true };
  const card = new Card(page, "classes", "Classes", options);

  function draw(answer) {
    rows = answer.rows;
    const name = (row) =>
      action(row.label_name ?? String(row.label), () => page.set(selecting(page, { "is.label": row.label })));
    const columns = [
      { title: "Class", cell: (row) => [name(row), row.weak && h("span.badge", { "data-tone": "warn" }, "Weak")] },
      { name: "rows", title: "Samples", cell: (row) => count(row.rows), numeric: true, optional: true },
      { name: "recall", title: "Right", cell: (row) => percent(row.recall), numeric: true },
      { name: "loss", title: "Loss", cell: (row) => number(row.loss, 3), numeric: true, optional: true },
      {
        name: "best_step",
        title: "Best at",
        cell: (row) => String(row.best_step),
        numeric: true,
        hint: "The step of its lowest loss",
      },
      { title: "Taken for", cell: (row) => row.confused_with_name ?? row.confused_with },
    ];
    const sort = page.get("class_sort");
    const common = rows.filter((row) => row.rows >= FEWEST_SAMPLES);
    const telling = common.length >= MOST_SHOWN ? common : rows;
    const shown = (sort ? sortedBy(telling, sort, (row) => row[sortedName(sort)]) : telling).slice(0, MOST_SHOWN);
    const part =
      rows.length > shown.length ? ` These are ${shown.length} of ${count(rows.length)}, and the CSV has all.` : "";
    card.caption.textContent = `At ${page.stepUnit} ${answer.step}, on ${answer.probe}.${part}`;
    setChildren(card.body, dataTable(columns, shown, { sort, onSort: (sort) => page.set({ class_sort: sort }) }));
  }

  function load(samples) {
    if (samples?.kind !== "classes" || !samples.isScored) return card.hide();
    const fetch = (onProgress) => source.get("class_summary", { run: page.name, probe: samples.probe }, onProgress);
    card.load(samples.probe, fetch, draw);
  }

  page.watch(() => [page.samples, page.get("class_sort")], load);
  return card.element;
}
