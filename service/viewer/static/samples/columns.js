// What is known of each sample at one step. Colours, filters, tables, tooltips and downloads all read these columns.
import { number } from "../core/format.js";
import { theme } from "../core/theme.js";
import { known, nearest, remembering } from "../core/values.js";

const MOST_CATEGORIES = 20; // a numeric column of metadata with more values is a scale

/**
 * The columns by name. Each has a `title`, its `values` and their `text(value)`. It `isNumber`, or else holds
 * categories, which may have a `mark(value)`, and of which one that `isPlain(value)` goes behind the others.
 */
export function columnsAt(samples, step, baseline) {
  const [label, ...lasting] = lastingColumns(samples, samples.audit, samples.duplicates, theme.dark);
  const all = [label, ...stepColumns(samples, step), ...lasting];
  const columns = new Map(all.filter((column) => column?.values).map((column) => [column.name, column]));
  if (baseline && columns.has("error")) columns.set("change", changeColumn(baseline, columns.get("error"), step));
  return columns;
}

/** Those that are the same at every step stay the same objects, so that nothing is sorted or coloured again. */
const lastingColumns = remembering((samples) => [
  labelColumn(samples),
  ...auditColumns(samples),
  ...copyColumn(samples),
  ...metadataColumns(samples),
]);

const numbers = (name, title, values, more) => ({
  name,
  title,
  values,
  isNumber: true,
  text: (value) => number(value, 3),
  ...more,
});

/** A column of classes or of targets, as the probe's labels are. */
export function likeLabels(samples, name, title, values) {
  if (samples.kind !== "classes") return numbers(name, title, values);
  return { name, title, values, isClass: true, text: (label) => samples.className(label) };
}

/** Words for what is wrong with a few samples, which stand out from those that have the `plain` one. */
function flags(name, title, values, plain, marks) {
  const mark = (value) => (value === plain ? [theme.faint, 0] : (marks?.[value] ?? [theme.test, 1]));
  return {
    name,
    title,
    values,
    text: String,
    mark,
    isPlain: (value) => value === plain || !known(value),
    isCounted: true,
  };
}

/** Where `step` is in the history, or the nearest step that it holds. */
export const historyPlace = ({ history }, step) => (history?.steps.length ? nearest(history.steps, step) : null);

export function errorsAt(samples, place) {
  const predictions = samples.kind === "classes" && samples.labels && samples.history?.predictions?.[place];
  const outcome = (label, index) => (label === predictions[index] ? "right" : "wrong");
  return (
    predictions &&
    samples.labels.map((label, index) => (known(label) && known(predictions[index]) ? outcome(label, index) : null))
  );
}

export const labelColumn = (samples) =>
  likeLabels(samples, "label", samples.kind === "classes" ? "Label" : "Target", samples.labels);

function stepColumns(samples, step) {
  const place = historyPlace(samples, step);
  return [
    likeLabels(samples, "prediction", "Prediction", samples.history?.predictions?.[place]),
    flags("error", "Error", errorsAt(samples, place), "right"),
    numbers("loss", "Loss", samples.history?.losses?.[place]),
  ].map((column) => ({ ...column, followsStep: true }));
}

function auditColumns(samples) {
  const { audit, info } = samples;
  if (!audit) return [];
  const either = (values, yes, no) => values.map((value) => (known(value) ? (value ? yes : no) : null));
  return [
    numbers("suspicion", "Suspicion", audit.suspicion, {
      hint: "How far the network disagreed with the label before it could memorise it",
    }),
    flags("suspect", "Suspect label", either(audit.suspect, "suspect", "sound"), "sound"),
    likeLabels(samples, "suggested_label", "Suggested", audit.suggested_label),
    numbers("learned_at", "Learned at", audit.learned_at, {
      text: String,
      missing: "never",
      hint: `The ${info.step_unit} from which it stays right`,
    }),
    numbers("forgotten", "Times forgotten", audit.forgotten),
    numbers("confidence", "Confidence", audit.confidence),
    numbers("variability", "Variability", audit.variability),
  ];
}

function copyValues(samples, duplicates) {
  const values = Array(samples.size).fill("unique");
  const mark = (probe, id, word) => {
    if (probe === samples.probe) for (const index of samples.placesOfId().get(String(id)) ?? []) values[index] = word;
  };
  for (const pair of duplicates.rows)
    mark(pair.other_probe, pair.other_sample_id, pair.labels_differ ? "conflict" : "copy");
  for (const pair of duplicates.rows)
    mark(pair.probe, pair.sample_id, pair.leak ? "leak" : pair.labels_differ ? "conflict" : "copy");
  return values;
}

function copyColumn(samples) {
  if (!samples.duplicates?.rows.length) return [];
  const marks = { leak: [theme.test, 1], conflict: [theme.signal, 3], copy: [theme.train, 2] };
  return [flags("duplicate", "Duplicate", copyValues(samples, samples.duplicates), "unique", marks)];
}

function metadataColumns(samples) {
  return Object.entries(samples.metadata).map(([title, values]) => {
    const isScale = typeof values.find(known) === "number" && new Set(values).size > MOST_CATEGORIES;
    const name = `metadata.${title}`;
    return { ...(isScale ? numbers(name, title, values) : { name, title, values, text: String }), isMetadata: true };
  });
}

/** Changes run forwards in time, so a later step of the same run comes second. Another run comes first. */
export const comesFirst = (baseline, step) => !(baseline.step > step);

/** `baseline` has the `outcomes` of the samples at another `step`, or in another run. */
function changeColumn(baseline, { values }, step) {
  const [before, after] = comesFirst(baseline, step) ? [baseline.outcomes, values] : [values, baseline.outcomes];
  const change = (now, index) => (now === before[index] ? "same" : now === "right" ? "mended" : "broken");
  const changes = after.map((now, index) => (now && before[index] ? change(now, index) : null));
  return flags("change", "Change", changes, "same", { mended: [theme.keep, 2], broken: [theme.test, 1] });
}

export function cellText(column, index) {
  return known(column?.values[index]) ? column.text(column.values[index]) : (column?.missing ?? null);
}

/** These samples as rows to save, with every column. `more(index, place)` gives further cells. */
export async function sampleRows({ samples, columns, step }, members, more) {
  const texts = samples.preview_kind === "text" ? await samples.previewsOf([...members]) : null;
  const scoredAt = samples.history?.steps[historyPlace(samples, step)];
  const cell = (column, index) => (column.isClass ? cellText(column, index) : column.values[index]);
  return Array.from(members, (index, place) => ({
    [samples.ids_replaced ? "anonymous_id" : "sample_id"]: samples.ids[index],
    ...(samples.positions && { position: samples.positions[index] }),
    ...(texts && { text: texts[place] }),
    ...(known(scoredAt) && { scored_at: scoredAt }),
    ...Object.fromEntries([...columns.values()].map((column) => [column.name, cell(column, index)])),
    ...more?.(index, place),
  }));
}
