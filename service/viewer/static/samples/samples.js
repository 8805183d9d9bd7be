// One probe's samples as a table. Its parts arrive one by one, and each makes the page draw again.
import { answerOrNull, source } from "../core/source.js";
import { areSame, indices, remembering } from "../core/values.js";

const MOST_SERVED_ROWS = 200_000;
const MOST_SERVED_OTHERS = 60_000;
const MOST_SERVED_POINTS = 4_000_000; // in all the frames of one embedding
const SLOW_ROWS = 5_000;
const PARTS = ["history", "previews", "audit", "slices", "duplicates"];
const IMAGES_A_REQUEST = 100;

export class Samples {
  /** Counts the parts that have arrived. */
  version = 0;
  #images = new Map();

  /** Resolves once the ids and labels are there. */
  static async load(page, info, probe) {
    const sizes = source.live ? { max_rows: MOST_SERVED_ROWS, others: MOST_SERVED_OTHERS } : {};
    const parameters = { run: info.name, probe, ...sizes };
    return new Samples(page, info, parameters, await source.get("samples", parameters));
  }

  constructor(page, info, parameters, table) {
    Object.assign(this, table, { page, info, parameters, probe: parameters.probe, size: table.ids.length });
    this.placeOfKey = remembering(() => new Map(this.keys.map((key, index) => [key, index])));
    this.placesOfId = remembering(() => Map.groupBy(indices(this.size), (index) => String(this.ids[index])));
    this.placeOfRow = remembering(() => {
      const places = new Int32Array(this.rows.at(-1) + 1).fill(-1);
      for (let index = 0; index < this.rows.length; index++) places[this.rows[index]] = index;
      return places;
    });
  }

  get isScored() {
    return this.info.probes.find(({ name }) => name === this.probe).is_scored;
  }

  /** Fetches one part, which becomes a field of that name. A part that the run cannot give is null. */
  async #fetch(name, view, parameters) {
    this[name] = await answerOrNull(view, parameters);
    this.version++;
    this.page.refresh();
  }

  /** While a run grows, the parts of its earlier table stand in until the new ones arrive. */
  inheriting(earlier) {
    if (!earlier || !areSame(earlier.keys, this.keys)) return this;
    for (const part of PARTS) this[part] ??= earlier[part];
    return this;
  }

  /** `step`, which may be a promise, must be in the history even where that leaves steps out. */
  async loadHistory(step) {
    const isThinned = source.live && this.info.steps.length > this.history_steps;
    return this.#fetch("history", "history", { ...this.parameters, step: isThinned ? await step : null });
  }

  loadPreviews() {
    const isAllAtOnce = this.preview_kind === "text" || (this.preview_kind && !source.live);
    return isAllAtOnce ? this.#fetch("previews", "previews", this.parameters) : null;
  }

  async loadAudit() {
    const { run, probe } = this.parameters;
    const isHeldOut = this.info.probes.find(({ name }) => name === probe).role !== "train";
    await Promise.all([
      this.isScored && this.#fetch("audit", "suspects", this.parameters),
      this.isScored && isHeldOut && this.#fetch("slices", "slices", { run, probe }),
      this.#fetch("duplicates", "duplicates", { run }),
    ]);
  }

  /** Each of these samples' text, or its image in base64, or null. */
  async previewsOf(wanted) {
    if (this.preview_kind !== "image" || !source.live) {
      const all = this.preview_kind && (await answerOrNull("previews", this.parameters));
      return wanted.map((index) => all?.values[index] ?? null);
    }
    const missing = wanted.filter((index) => !this.#images.has(index));
    for (let start = 0; start < missing.length; start += IMAGES_A_REQUEST) {
      const batch = missing.slice(start, start + IMAGES_A_REQUEST);
      const { run, probe } = this.parameters;
      const answer = answerOrNull("previews", { run, probe, key: batch.map((index) => this.keys[index]) });
      for (const [place, index] of batch.entries())
        this.#images.set(
          index,
          answer.then((found) => found?.values[place] ?? null),
        );
    }
    return Promise.all(wanted.map((index) => this.#images.get(index)));
  }

  /** The question for this probe's frames. A server embeds `step` too where it cannot embed them all. */
  framesQuestion(layer, method, step, frames) {
    const { run, probe } = this.parameters;
    if (!source.live) return { run, probe, layer, method: method.name };
    const rows = method.is_quick ? MOST_SERVED_ROWS : SLOW_ROWS;
    const affordable = Math.floor(MOST_SERVED_POINTS / Math.min(rows, this.rows.length));
    const most = frames ?? Math.min(method.frames, affordable);
    const also = this.info.steps.length > most ? step : null;
    return { run, probe, layer, method: method.name, max_rows: rows, frames: most, step: also, predictions: false };
  }

  /** The place in this table of each row that a trajectory embeds. */
  membersOf(trajectory) {
    const places = this.placeOfRow();
    return new Int32Array(trajectory.rows).map((row) => places[row]);
  }

  /** A stand-in number must never pass for the user's own id. */
  nameOf(index) {
    const position = this.positions ? `, position ${this.positions[index]}` : "";
    return `${this.ids_replaced ? "anonymous " : ""}${this.ids[index]}${position}`;
  }

  className(label) {
    return this.class_names?.[label] ?? String(label);
  }
}
