// Groups of held-out samples on which the network does badly.
import { Card } from "../../core/card.js";
import { action, setChildren } from "../../core/dom.js";
import { count, number, pValue } from "../../core/format.js";
import { dataTable } from "../../core/table.js";
import { selecting } from "../../samples/selection.js";

export function slicesPanel(page) {
  const table = () => page.samples.slices.rows.map(({ sample_ids: _, ...row }) => row);
  const card = new Card(page, "slices", "Weak slices", { table, shows: () => [page.probe], optional: true });
  const columns = [
    { title: "Slice", cell: ({ name }) => action(name, () => page.set(selecting(page, { slice: name }))) },
    { title: "Samples", cell: (row) => count(row.rows), numeric: true },
    { title: "Loss", cell: (row) => number(row.loss, 3), numeric: true },
    { title: "Of the rest", cell: (row) => number(row.other_loss, 3), numeric: true, optional: true },
    {
      title: "p",
      cell: (row) => pValue(row.p_value),
      numeric: true,
      optional: true,
      hint: "Allows for all the groups that were tried",
    },
  ];

  function draw(slices) {
    if (!slices?.rows.length) return card.hide();
    card.explain(null);
    card.caption.textContent = `Groups whose loss at ${page.stepUnit} ${slices.step} is high beyond chance. A region is a set of close neighbours.`;
    setChildren(card.body, dataTable(columns, slices.rows));
  }

  page.watch(() => [page.samples?.slices], draw);
  return card.element;
}
