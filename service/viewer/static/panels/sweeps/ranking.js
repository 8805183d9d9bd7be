// Runs as one table to sort and filter, with the settings that differ, and the verdict on them above it.
import { Card } from "../../core/card.js";
import { h, notesList, searchBox, setChildren } from "../../core/dom.js";
import { count, NOTHING, number, percent, plural } from "../../core/format.js";
import { source } from "../../core/source.js";
import { dataTable, sortedBy, sortedName } from "../../core/table.js";
import { known } from "../../core/values.js";
import { rankMark } from "../../figures/colouring.js";
import { swatch } from "../../figures/painting.js";
import { runLink } from "../../pages/list.js";
import { stateBadge } from "../checkpoints/verdict.js";
import { sparkline } from "../representation/correlations.js";

const NOT_SCORES = new Set([
  "run",
  "rank",
  "p_best",
  "step",
  "checkpoint",
  "state",
  "confidence",
  "ranked_by",
  "group",
]);

export function leaderPanel(page) {
  const element = h("section.hero", { id: "verdict" });

  function draw(comparison) {
    const about = h("p.about", h("b", source.title ?? plural(page.names.length, "run")));
    element.toggleAttribute("aria-busy", !comparison);
    if (!comparison) return setChildren(element, about, h("h1", "Ranking the runs…"));
    const { best, tied, summary, notes } = comparison;
    const title = tied?.length
      ? `${count(tied.length)} runs tie for first`
      : best
        ? `${best} ranks first`
        : "These runs cannot be ranked";
    setChildren(element, about, h("h1", title), h("p.summary", summary), notesList(notes));
  }

  page.watch(() => [page.comparison], draw);
  return element;
}

/** The curve that made the choice, with a dot at the step to keep. */
function sketch({ curve }, kept) {
  if (!(curve?.length > 1)) return null;
  const steps = curve.map(([step]) => step);
  return sparkline({ steps, values: curve.map(([, value]) => value) }, [steps[0], steps.at(-1)], kept);
}

/** A run's name in an index: a link to its report, with its other files and its problems below. */
function indexedName(name, { links = {}, problems = [], notes = [], summary }) {
  const files = Object.entries(links).map(([title, href]) => h("a", { href }, title));
  const report = Object.values(links).find((href) => href.endsWith(".html"));
  const about = [summary, ...notes].filter(Boolean);
  return [
    report ? h("a", { href: report }, name) : h("b", name),
    files.length > Number(Boolean(report)) && h("small.links", files),
    problems.map((problem) => h("small.problem", problem)),
    about.length > 0 &&
      h(
        "details.notes",
        h("summary", "Why"),
        h(
          "ul",
          about.map((text) => h("li", text)),
        ),
      ),
  ];
}

function rankingColumns(page, rows) {
  const { details = {}, settings = [] } = page.comparison;
  const has = (name) => rows.some((row) => known(row[name]));
  const plain = (name, title, more) => has(name) && { name, title, cell: (row) => row[name], ...more };
  const figure = (name, text, more) => plain(name, name, { cell: (row) => text(row[name]), numeric: true, ...more });
  const isTied = (row) =>
    known(row.rank) && rows.some((other) => other !== row && other.rank === row.rank && other.group === row.group);
  const rank = (row) => [
    String(row.rank ?? NOTHING),
    isTied(row) && h("span.badge", { title: "The data cannot tell these apart" }, "tie"),
  ];
  const named = ({ run }) =>
    source.isIndex ? indexedName(run, details[run] ?? {}) : [swatch(rankMark(page.names.indexOf(run))), runLink(run)];
  const scores = Object.keys(rows[0]).filter((name) => !NOT_SCORES.has(name) && !settings.includes(name));
  const setting = (value) => String(value ?? NOTHING);
  const hasGroups = rows.some((row) => row.group > 1);
  return [
    hasGroups && plain("group", "Group", { hint: "Runs that cannot be compared are ranked apart" }),
    { name: "rank", title: "Rank", cell: rank },
    { name: "run", title: "Run", cell: named },
    figure("p_best", percent, {
      title: "Chance best",
      optional: true,
      hint: "How often it comes first when the held-out rows are drawn again",
    }),
    plain("step", "Keep", { numeric: true, cell: (row) => h("span", { title: row.checkpoint }, row.step) }),
    source.isIndex && { title: "Evidence", cell: (row) => sketch(details[row.run] ?? {}, row.step), optional: true },
    ...scores.map((name) => figure(name, number)),
    ...settings.map((name) => figure(name, setting, { hint: "A setting in which the runs differ" })),
    plain("state", "State", { cell: (row) => stateBadge(row.state), optional: true }),
    plain("confidence", "Confidence", { optional: true }),
  ];
}

/** Every word must occur in a cell, or as `name=value`. */
function matches(row, search) {
  const text = Object.entries(row)
    .map(([name, value]) => `${name}=${value}`)
    .join("\n")
    .toLowerCase();
  return search
    .toLowerCase()
    .split(/\s+/)
    .every((word) => text.includes(word));
}

export function rankingPanel(page) {
  let shown = [];
  const card = new Card(page, "ranking", "Ranking", {
    controls: searchBox(page, "q", "Filter, as in lr=0.1"),
    table: () => shown,
  });

  function draw(comparison, search, sort) {
    if (!comparison) return card.hide();
    const { ranking, details = {}, tables = [] } = comparison;
    // A run that could not be judged is still listed, so that it can be opened.
    const rows = [
      ...ranking,
      ...page.names.filter((run) => !ranking.some((row) => row.run === run)).map((run) => ({ run })),
    ];
    if (!rows.length) return card.hide();
    card.explain(null);
    const passing = rows.filter((row) => matches(row, search ?? ""));
    shown = sort ? sortedBy(passing, sort, (row) => row[sortedName(sort)]) : passing;
    const hasPages =
      !source.isIndex ||
      Object.values(details).some(({ links = {} }) => Object.values(links).some((href) => href.endsWith(".html")));
    const wayIn = hasPages
      ? "Open one to see its samples and signals."
      : "For a page of each run, repeat the batch with --reports, or use penult serve.";
    card.caption.textContent = `Each run is judged at its own best step. ${wayIn}`;
    setChildren(
      card.body,
      dataTable(rankingColumns(page, rows), shown, { sort, onSort: (sort) => page.set({ sort }) }),
    );
    const total = `${shown.length < rows.length ? `${count(shown.length)} of ` : ""}${plural(rows.length, "run")}`;
    setChildren(
      card.foot,
      h("span.remark", total),
      tables.map((name) => h("a.remark", { href: name }, name)),
    );
  }

  page.watch(() => [page.comparison, page.get("q"), page.get("sort")], draw);
  return card.element;
}
