// The selected samples, as a table or a grid of thumbnails.
import { Card } from "../../core/card.js";
import { action, h, Picker, searchBox, setChildren } from "../../core/dom.js";
import { source } from "../../core/source.js";
import { dataTable, pager, sortedBy, sortedName } from "../../core/table.js";
import { indices, known, remembering, those } from "../../core/values.js";
import { cellText, sampleRows } from "../../samples/columns.js";
import { previewElements, sampleTiles } from "../../samples/previews.js";

const PAGE_SIZES = { table: 10, grid: 32 };
const IN_TABLE = ["label", "prediction", "loss", "suspicion", "learned_at"];
const ALWAYS_IN_TABLE = 2; // in a narrow window
const MOST_METADATA = 2;
const BY_ID = "id";
const HOW_TO_ATTACH = "To see their images or texts here, add previews with penult attach.";
const HOW_TO_KEEP =
  "Their images or texts are shown if the run has previews and the report is made with --keep-previews.";
const WITHHELD =
  "The rows are tokens, whose labels and order would spell the text, so this report lists none. " +
  "To list them, make it with --keep-ids.";

/** Without their ids, private tokens may have nothing to tell them apart. */
const isEmpty = ({ samples, columns }) => samples.is_withheld && !columns.size;

/** The most suspect first, or else the highest loss. */
function chosenSort(page) {
  const asked = page.get("sort") ?? "";
  if (sortedName(asked) === BY_ID || page.columns.has(sortedName(asked))) return asked;
  return ["-suspicion", "-loss"].find((sort) => page.columns.has(sortedName(sort))) ?? BY_ID;
}

const sortedPlaces = remembering((samples, sort, values, isClass) => {
  if (!values) return sort === BY_ID ? indices(samples.size) : indices(samples.size).reverse();
  const isNamed = isClass && samples.class_names;
  const ranks =
    isNamed &&
    new Map(
      sortedBy([...samples.class_names.keys()], "", (label) => samples.class_names[label]).map((label, rank) => [
        label,
        rank,
      ]),
    );
  return sortedBy(indices(samples.size), sort, (index) => (isNamed ? ranks.get(values[index]) : values[index]));
});
const selectedOf = remembering((order, selection) =>
  selection ? those(order, (index) => selection.mask[index]) : order,
);

/** The places of the selected samples, or of all, in the order of the list. */
function listedSamples(page) {
  const sort = chosenSort(page);
  const column = page.columns.get(sortedName(sort));
  return selectedOf(sortedPlaces(page.samples, sort, column?.values, column?.isClass), page.selection);
}

/** The sample that is open, or else the first of the list. */
export function shownSample(page) {
  if (!page.samples || isEmpty(page)) return null;
  return page.opened >= 0 ? page.opened : listedSamples(page)[0];
}

export function listPanel(page) {
  const sorts = new Picker("Sort", (sort) => page.set({ sort, from: null }));
  const layouts = new Picker("Layout", (layout) => page.set({ layout, from: null }));
  const search = searchBox(page, "q", "Search the samples");
  const controls = [search, sorts.element, layouts.element];
  const shows = () => [page.probe, `${page.stepUnit} ${page.step}`, page.selection && "selected"];
  const card = new Card(page, "samples", "Samples", {
    controls,
    table: () => sampleRows(page, listedSamples(page)),
    shows,
  });

  function table(shown, sort, opened) {
    const { samples, columns } = page;
    const previews = previewElements(samples, shown);
    const metadata = [...columns.values()].filter(({ isMetadata }) => isMetadata).slice(0, MOST_METADATA);
    const all = new Set([...IN_TABLE.map((name) => columns.get(name)), ...metadata, columns.get(sortedName(sort))]);
    const own = [...all].filter(Boolean).map((column, place) => {
      const { name, title, hint, isNumber } = column;
      return {
        name,
        title,
        hint,
        numeric: isNumber,
        optional: place >= ALWAYS_IN_TABLE,
        cell: (index) => cellText(column, index),
      };
    });
    // A click anywhere on a row opens it. The button is the keyboard's way to that click.
    const name = (index) => action(samples.nameOf(index), () => {}, `sample ${samples.keys[index]}`);
    const first = {
      name: BY_ID,
      title: "Sample",
      cell: (index) => h("div.named", previews[shown.indexOf(index)], name(index)),
    };
    const onSort = (sort) => page.set({ sort, from: null });
    return dataTable([first, ...own], shown, {
      sort,
      onSort,
      rowAttributes: (index) => ({
        class: index === opened && "opened",
        onclick: () => page.openSample(index, samples),
      }),
    });
  }

  function caption(index) {
    const [label, prediction] = ["label", "prediction"].map((name) => cellText(page.columns.get(name), index));
    return [label, known(prediction) && prediction !== label && h("em", `${label ? " → " : ""}${prediction}`)];
  }

  function offerSorts(sort) {
    const columns = [...page.columns.values()];
    const both = ({ name, title }) => [
      [`-${name}`, `${title}, high first`],
      [name, `${title}, low first`],
    ];
    const current = columns.find(({ name, isNumber }) => !isNumber && name === sortedName(sort));
    sorts.offer(
      [
        ...columns.filter(({ isNumber }) => isNumber).flatMap(both),
        ...(current ? both(current) : []),
        [BY_ID, "As recorded"],
        [`-${BY_ID}`, "Last recorded first"],
      ],
      sort,
    );
  }

  function draw(samples, listed, opened) {
    if (!samples) return;
    search.hidden = isEmpty(page);
    card.explain(search.hidden ? WITHHELD : null);
    if (search.hidden) return;
    const sort = chosenSort(page);
    offerSorts(sort);
    const layout = layouts.offer(
      [samples.preview_kind === "image" && ["grid", "Grid"], ["table", "Table"]].filter(Boolean),
      page.get("layout"),
    );
    const size = PAGE_SIZES[layout];
    const asked = page.getNumber("from") ?? 0;
    const start = asked >= 0 && asked < listed.length ? asked : 0;
    const shown = [...listed.slice(start, start + size)];
    const hint = samples.preview_kind ? "" : source.live ? HOW_TO_ATTACH : HOW_TO_KEEP;
    card.caption.textContent = [
      ...samples.notes,
      layout === "grid" ? "Under each: its label, and the prediction where that differs." : hint,
    ].join(" ");
    const contents =
      layout === "grid"
        ? sampleTiles(samples, shown, caption, (index) => page.openSample(index, samples), opened)
        : table(shown, sort, opened);
    setChildren(card.body, shown.length ? contents : h("p.message", "No sample passes every filter."));
    setChildren(
      card.foot,
      pager(start, size, listed.length, "sample", (from) => page.set({ from: from || null })),
    );
  }

  const view = () => [
    page.samples,
    page.samples && listedSamples(page),
    shownSample(page),
    page.columns,
    page.get("layout"),
    page.get("from"),
  ];
  page.watch(view, draw);
  return card.element;
}
