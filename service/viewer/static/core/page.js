// What the panels of one page share: the selected step, and the events that redraw them.
import { button, nearest } from "./dom.js";
import { saveBlob } from "./files.js";
import { source } from "./source.js";

const POLL_MILLISECONDS = 2000;
const SETTLE_MILLISECONDS = 250;

/** Events: "data" (fetch and draw again), "step" and "close". */
export class Page {
  steps = [];
  step = null;
  touched = false; // whether the user has chosen a step
  #listeners = { data: [], step: [], close: [] };

  on(event, listener) {
    this.#listeners[event].push(listener);
  }

  emit(event) {
    if (!this.closed) for (const listener of this.#listeners[event]) listener();
  }

  close() {
    this.emit("close");
    this.closed = true;
  }

  /** Selects the step that is nearest to `step`. */
  show(step) {
    this.step = this.steps[nearest(this.steps, step)];
    this.emit("step");
  }

  choose(step) {
    this.touched = true;
    this.show(step);
  }

  onResize(element, listener) {
    const observer = new ResizeObserver(() => requestAnimationFrame(() => this.closed || listener()));
    observer.observe(element);
    this.on("close", () => observer.disconnect());
  }

  /** For a panel that is costly to draw: while it is out of sight, it follows the step only once that has settled. */
  onStepInView(element, listener) {
    let timer = null;
    this.on("step", () => {
      const { top, bottom } = element.getBoundingClientRect();
      clearTimeout(timer);
      if (bottom > 0 && top < innerHeight) listener();
      else timer = setTimeout(() => this.closed || listener(), SETTLE_MILLISECONDS);
    });
  }

  /** Calls `check` now and then while the page is served and in view. */
  async poll(check) {
    while (source.live) {
      await new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS));
      if (this.closed) return;
      if (!document.hidden) await check().catch(() => {}); // the next round may reach the service again
    }
  }

  /** Calls `reload` whenever one of the runs that `infos()` describes has changed. */
  follow(infos, reload) {
    this.poll(async () => {
      const isOld = async (info) => (await source.fresh("status", { run: info.name })).version !== info.version;
      if (!(await Promise.all(infos().map(isOld))).includes(true)) return;
      source.forget();
      await reload();
    });
  }
}

/** A button that saves a file which the service makes. A report has none. */
export function serviceDownload(label, view, parameters, name, title) {
  const save = async () => {
    control.disabled = true;
    try {
      const onProgress = (share) => (control.textContent = `${label} ${Math.round(100 * share)}%`);
      saveBlob(await (await source.fetch(source.address(view, parameters), onProgress)).blob(), name);
    } catch (error) {
      alert(error.message);
    }
    Object.assign(control, { disabled: false, textContent: label });
  };
  const control = button(label, save, { title });
  return source.live && control;
}
