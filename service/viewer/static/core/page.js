// What the panels of one page share: its state, and the rule that redraws them.
import { writeState } from "./address.js";
import { showBanner } from "./banner.js";
import { h, setChildren } from "./dom.js";
import { pause, Refusal, source } from "./source.js";
import { theme } from "./theme.js";
import { areSame, known, nearest } from "./values.js";

const POLL_MILLISECONDS = 2000;

/**
 * A panel keeps no choice of its own. It reads the page's state in `watch`, and changes it by `set`,
 * so that controls, pictures and the address cannot disagree.
 */
export class Page {
  element = h("div");
  steps = [];
  step = null;
  /** Counts the times that the answers were asked for anew. */
  revision = 0;
  /** Whether the user has changed the state since the page opened. */
  isTouched = false;
  #watchers = [];
  #closing = [];
  #versions = null;
  #isRefreshing = false;
  #isOutdated = false;

  /** `names` are those of its runs. */
  constructor(state, names) {
    Object.assign(this, { state, names });
  }

  get(name) {
    return this.state.get(name);
  }

  getNumber(name) {
    const value = Number.parseFloat(this.get(name));
    return Number.isFinite(value) ? value : null;
  }

  /** Null removes a part of the state, and a list repeats it. */
  set(changes) {
    for (const [name, value] of Object.entries(changes)) {
      this.state.delete(name);
      for (const each of [value].flat().filter(known)) this.state.append(name, each);
    }
    this.isTouched = true;
    writeState(this.state, Object.keys(changes).join());
    this.refresh();
  }

  /** Takes the state of an address that was reached by a link, Back or Forward. */
  adopt(state) {
    this.state = state;
    this.refresh();
  }

  /** Calls `act(...read())` at each refresh at which those values, the answers or the theme have changed. */
  watch(read, act) {
    this.#watchers.push({ read, act, last: [] });
  }

  refresh() {
    this.#isOutdated = true;
    if (this.#isRefreshing || this.closed) return;
    this.#isRefreshing = true;
    try {
      while (this.#isOutdated) {
        this.#isOutdated = false;
        this.derive();
        for (const watcher of this.#watchers) {
          const values = watcher.read();
          const now = [this.revision, theme.dark, ...values];
          if (areSame(now, watcher.last)) continue;
          watcher.last = now;
          watcher.act(...values);
        }
      }
    } finally {
      this.#isRefreshing = false;
    }
  }

  /** Where a page works out what its state means, before any panel looks. */
  derive() {}

  /** Selects the step that is nearest to `step`. */
  choose(step) {
    this.set({ step: this.steps[nearest(this.steps, step)] });
  }

  onClose(listener) {
    this.#closing.push(listener);
  }

  close() {
    this.closed = true;
    for (const listener of this.#closing) listener();
  }

  onResize(element, listener) {
    const observer = new ResizeObserver(() => requestAnimationFrame(() => this.closed || listener()));
    observer.observe(element);
    this.onClose(() => observer.disconnect());
  }

  /** Whether the service holds another version of any of the page's runs than when this was last asked. */
  async hasChanged() {
    const lines = await Promise.all(this.names.map((run) => source.fresh("status", { run })));
    const before = this.#versions;
    this.#versions = lines.map((line) => line.version).join();
    return this.#versions !== before;
  }

  /** Loads the page and, while it is served, loads it again whenever `hasChanged()` or a lost service is back. */
  async open() {
    let isBroken = await this.#attempt(async () => {
      if (source.live) await this.hasChanged(); // first, so that no change can slip in unseen
      await this.load();
    });
    while (source.live) {
      await pause(POLL_MILLISECONDS);
      if (this.closed) return;
      if (document.hidden) continue;
      const wasBroken = isBroken;
      isBroken = await this.#attempt(async () => {
        if (!(await this.hasChanged()) && !wasBroken && !source.hasMissed && !(await source.isMended())) return;
        source.forget();
        await this.load();
      });
    }
  }

  /** Returns whether it failed. */
  async #attempt(work) {
    let problem = null;
    try {
      await work();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      problem = error;
    }
    if (this.closed) return true;
    if (source.live) showBanner(problem);
    else if (problem) setChildren(this.element, h("p.message", problem.message));
    return Boolean(problem);
  }
}
