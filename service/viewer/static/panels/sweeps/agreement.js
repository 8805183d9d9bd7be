// Which signals put the runs in the order of their test scores.
import { Card } from "../../core/card.js";
import { h, setChildren } from "../../core/dom.js";
import { fixed, pValue } from "../../core/format.js";
import { dataTable } from "../../core/table.js";

export function agreementPanel(page) {
  const title = "Which signals would have ranked the runs rightly";
  const card = new Card(page, "agreement", title, { table: () => page.comparison.agreement, optional: true });
  card.caption.textContent =
    "Kendall's tau between each signal's order of the runs and the test score's: 1 is the same order.";

  function description(name) {
    const series = page.infos.flatMap((info) => info.series).find((each) => each.name === name);
    return page.comparison.descriptions[name] ?? series?.description;
  }

  const columns = [
    { title: "Signal", cell: (row) => [h("b", row.signal), h("small", description(row.signal))] },
    { title: "Tau", cell: (row) => fixed(row.tau), numeric: true },
    { title: "p", cell: (row) => pValue(row.p_adjusted), numeric: true, hint: "Allows for the number of signals" },
    { title: "Runs", cell: (row) => row.runs, numeric: true },
  ];

  function draw(rows) {
    if (!rows?.length) return card.hide();
    card.explain(null);
    setChildren(card.body, dataTable(columns, rows));
  }

  page.watch(() => [page.comparison?.agreement], draw);
  return card.element;
}
