// For an encoder, which has no loss to read: how well its features predict the labels at each step.
import { Card } from "../../core/card.js";
import { notesList, setChildren } from "../../core/dom.js";
import { source } from "../../core/source.js";
import { theme } from "../../core/theme.js";
import { Chart, curve, valueAxis, verdictMarks } from "../../figures/chart.js";

const MEASURES = { linear_accuracy: "linear probe", knn_accuracy: "nearest neighbours" };

export function transferPanel(page) {
  let rows = [];
  const chart = new Chart(page, "Transfer accuracy by step");
  const options = { table: () => rows, figure: chart, optional: true, later: true };
  const card = new Card(page, "transfer", "Transfer accuracy", options);
  card.body.append(chart.element);

  function draw(answer) {
    rows = answer.rows;
    const layers = [...Map.groupBy(rows, (row) => row.layer)];
    const lines = layers.flatMap(([layer, own], index) =>
      Object.entries(MEASURES).map(([column, words], dashed) => {
        const name = layers.length > 1 ? `${layer}, ${words}` : words;
        const line = { dash: dashed ? "dot" : "solid" };
        return curve(
          name,
          own.map((row) => row.step),
          own.map((row) => row[column]),
          theme.colour(index),
          { line },
        );
      }),
    );
    setChildren(card.foot, notesList(answer.notes));
    const layout = { xaxis: chart.stepAxis(), yaxis: valueAxis("accuracy", lines), showlegend: true };
    return chart.draw(lines, { ...layout, ...verdictMarks(page.verdict) });
  }

  const fetch = (onProgress) => source.get("transfer", { run: page.name }, onProgress);
  page.watch(
    () => [page.verdict],
    () => page.info.is_encoder && card.load("transfer", fetch, draw),
  );
  return card.element;
}
