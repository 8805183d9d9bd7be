// One sample: what it is, how it fared across training, and its neighbours at the selected step.
import { Card } from "../../core/card.js";
import { action, factList, h, setChildren } from "../../core/dom.js";
import { answerOrNull, source } from "../../core/source.js";
import { theme } from "../../core/theme.js";
import { known } from "../../core/values.js";
import { Chart, curve, plotText, valueAxis, verdictMarks } from "../../figures/chart.js";
import { cellText, likeLabels } from "../../samples/columns.js";
import { previewElements, sampleTiles } from "../../samples/previews.js";
import { shownStep } from "./embedding.js";
import { shownSample } from "./list.js";

const NOT_FACTS = new Set(["error", "confidence", "variability"]);

export function samplePanel(page) {
  let history = [];
  const chart = new Chart(page, "The sample's loss by step");
  const shows = () => [page.probe, page.samples.nameOf(shownSample(page))];
  const card = new Card(page, "sample", "Sample", { table: () => history, figure: chart, shows, optional: true });
  const [about, copies, neighbours] = [h("div.sample-facts"), h("div"), h("div.neighbours")];
  card.body.append(about, copies, chart.element, neighbours);

  function drawFacts(samples, index, columns) {
    if (!known(index)) return card.hide();
    card.explain(null);
    card.heading.textContent = `Sample ${samples.nameOf(index)}`;
    const isTelling = (column) => !NOT_FACTS.has(column.name) && !column.isPlain?.(column.values[index]);
    const facts = [...columns.values()].filter(isTelling).map((column) => [column.title, cellText(column, index)]);
    setChildren(about, previewElements(samples, [index]), factList(facts));
  }

  function drawCopies(samples, index, duplicates) {
    const isThis = (probe, id) => probe === samples.probe && String(id) === String(samples.ids[index]);
    const others = (duplicates?.rows ?? []).flatMap((pair) => [
      isThis(pair.probe, pair.sample_id) && [pair.other_probe, pair.other_sample_id],
      isThis(pair.other_probe, pair.other_sample_id) && [pair.probe, pair.sample_id],
    ]);
    const link = ([probe, id]) => {
      const text = `${samples.ids_replaced ? "anonymous " : ""}${id} of ${probe}`;
      const open = async () => {
        const theirs = await page.samplesOf(probe);
        const [place] = theirs.placesOfId().get(String(id)) ?? [];
        if (known(place)) page.openSample(place, theirs);
      };
      return page.heldProbes.includes(probe) ? action(text, open) : h("span", text);
    };
    const shown = others.filter(Boolean).slice(0, 3);
    setChildren(copies, shown.length > 0 && h("p.copies", "Also there as ", shown.map(link)));
  }

  function drawHistory(samples, index, held) {
    chart.element.hidden = card.downloads.hidden = !known(index) || !held?.losses;
    if (chart.element.hidden) return;
    const prediction = likeLabels(
      samples,
      "prediction",
      "Prediction",
      held.predictions?.map((values) => values[index]),
    );
    history = held.steps.map((step, at) => ({
      step,
      loss: held.losses[at][index],
      prediction: prediction.values && cellText(prediction, at),
    }));
    const isWrong = (at) => samples.kind === "classes" && prediction.values[at] !== samples.labels?.[index];
    const trace = curve(
      "loss",
      held.steps,
      history.map(({ loss }) => loss),
      theme.faint,
      {
        mode: "lines+markers",
        marker: {
          size: 6,
          color: history.map((_, at) => (isWrong(at) ? theme.test : theme.train)),
          symbol: history.map((_, at) => (isWrong(at) ? "triangle-up" : "circle")),
        },
        text: history.map((row) => (row.prediction ? `, predicts ${plotText(row.prediction)}` : "")),
        hovertemplate: "%{y:.3~g}%{text}",
      },
    );
    const yaxis = {
      ...valueAxis(samples.kind === "classes" ? "loss (▲ wrong)" : "loss", [trace]),
      rangemode: "tozero",
    };
    chart.draw([trace], {
      xaxis: chart.stepAxis(),
      yaxis,
      margin: { l: 52, r: 8, t: 8, b: 36 },
      ...verdictMarks(page.verdict),
    });
  }

  function loadNeighbours(samples, index, layer, wanted) {
    const question = { ...page.choice, layer };
    if (!known(index) || index >= samples.rows.length || !source.offers("nearest", question))
      return setChildren(neighbours);
    const step = source.nearestStep("nearest", question, wanted);
    const fetch = () =>
      answerOrNull("nearest", {
        ...question,
        step,
        ...(source.live && { row: samples.rows[index], max_rows: samples.rows.length }),
      });
    const draw = (found) => {
      if (!found || samples !== page.samples) return setChildren(neighbours);
      const rows = found.rows[source.live ? 0 : index];
      const shown = [...samples.membersOf({ rows })].filter((place) => place >= 0);
      const label = (place) => cellText(page.columns.get("label"), place);
      const title = h("h3", `Its nearest neighbours at ${shownStep(page, step, wanted, "available")}`);
      setChildren(
        neighbours,
        title,
        sampleTiles(samples, shown, label, (place) => page.openSample(place, samples)),
      );
    };
    card.load("nearest", () => page.topLoaded.then(fetch), draw);
  }

  const sample = () => [page.samples, shownSample(page)];
  page.watch(() => [...sample(), page.columns], drawFacts);
  page.watch(() => [...sample(), page.samples?.duplicates], drawCopies);
  page.watch(() => [...sample(), page.samples?.history, page.verdict], drawHistory);
  card.watchInView(() => [...sample(), page.layer, page.step], loadNeighbours);
  return card.element;
}
