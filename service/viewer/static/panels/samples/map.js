// Each sample's confidence against its variability over training (Swayamdipta and others, 2020).
import { Card } from "../../core/card.js";
import { indices, known, remembering } from "../../core/values.js";
import { colouring } from "../../figures/colouring.js";
import { Scatter } from "../../figures/scatter.js";
import { sampleRows } from "../../samples/columns.js";
import { sampleTooltip } from "../../samples/previews.js";
import { lasso } from "../../samples/selection.js";
import { chosenColumn } from "./embedding.js";

const AXES = { x: { title: "variability", top: 0.5 }, y: { title: "confidence", top: 1 } };

export function mapPanel(page) {
  let members = null;
  const scatter = new Scatter(page, "Samples by confidence and variability", {
    zoomName: "map_zoom",
    describe: (point) => sampleTooltip(page, members[point], page.columns.get("confidence")),
    onOpen: (point) => page.openSample(members[point]),
    onSelect: (points) =>
      lasso(
        page,
        points.map((point) => members[point]),
      ),
  });
  const shows = () => [page.probe, chosenColumn(page).name];
  const options = { table: () => sampleRows(page, members), figure: scatter, shows, optional: true };
  const card = new Card(page, "map", "Easy, ambiguous and hard", options);
  card.caption.textContent =
    "The probability of each sample's label: its mean over training, and how much it varied. Wrong labels lie low.";
  card.body.append(scatter.element);

  const frameOf = remembering(({ confidence, variability }) => {
    const members = indices(confidence.length).filter((index) => known(confidence[index]));
    const gathered = (values) => new Float32Array(members).map((_, point) => values[members[point]]);
    return { members, x: gathered(variability), y: gathered(confidence), axes: AXES };
  });

  function draw(audit, column, selection, opened) {
    if (!audit?.confidence || page.steps.length < 2) return card.hide();
    card.explain(null);
    const frame = frameOf(audit);
    members = frame.members;
    scatter.show(frame, colouring(column, members, selection?.mask), { opened: members.indexOf(opened) });
  }

  card.watchInView(() => [page.samples?.audit, chosenColumn(page), page.selection, page.opened], draw);
  return card.element;
}
