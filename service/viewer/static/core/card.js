// A panel's frame: its title, controls, downloads, progress and errors.
import { button, h } from "./dom.js";
import { fileName, saveTable } from "./files.js";
import { pause, Refusal } from "./source.js";

const SETTLE_MILLISECONDS = 250;

export class Card {
  #wanted = null;
  #loading = null;

  /**
   * `table()` gives the rows to save as CSV, and `figure.save(name, title)` saves a picture. `shows()` gives the
   * choices behind them, for their names and titles. A card that is `optional` takes no room while it has nothing
   * to show, and one that comes `later` lets the top of the page load first.
   */
  constructor(page, id, title, { controls = [], table, figure, shows = () => [], optional, later } = {}) {
    Object.assign(this, { page, optional, later });
    const name = (suffix) => fileName([page.name, id, ...shows()], suffix);
    const savePicture = () =>
      figure.save(name("png"), [this.heading.textContent, page.name, ...shows()].filter(Boolean).join(", "));
    this.heading = h("h2", { id: `${id}-title` }, title);
    this.caption = h("p.caption");
    this.body = h("div.body");
    this.foot = h("div.foot");
    this.message = h("p.message", { role: "status", hidden: true });
    this.bar = h("div.progress", { role: "progressbar", "aria-label": `Computing ${title}` });
    this.downloads = h(
      "div.downloads",
      table &&
        button("CSV", async () => saveTable(await table(), name("csv")), { "aria-label": `Download ${title} as CSV` }),
      figure && button("PNG", savePicture, { "aria-label": `Download ${title} as PNG` }),
    );
    const head = h("div.head", this.heading, h("div.controls", controls), this.downloads);
    const attributes = { id, "aria-labelledby": this.heading.id, hidden: Boolean(optional) };
    this.element = h("section.card", attributes, this.bar, head, this.caption, this.message, this.body, this.foot);
  }

  /** Shows `text` in place of the content, or the content again if there is none. */
  explain(text) {
    this.message.textContent = text ?? "";
    this.message.hidden = !text;
    this.element.classList.toggle("empty", Boolean(text));
    this.element.hidden = false;
  }

  hide() {
    this.element.hidden = true;
  }

  /** Like `page.watch`, for a card that is costly to draw: out of sight, it waits until the state has settled. */
  watchInView(read, act) {
    let timer = null;
    this.page.watch(read, () => {
      clearTimeout(timer);
      const box = this.page.isTouched && this.element.getBoundingClientRect();
      this.element.toggleAttribute("data-waiting", box && (box.top > innerHeight || box.bottom < 0));
      const draw = () => {
        this.element.removeAttribute("data-waiting");
        if (!this.page.closed) act(...read());
      };
      if (this.element.hasAttribute("data-waiting")) timer = setTimeout(draw, SETTLE_MILLISECONDS);
      else draw();
    });
  }

  /**
   * Shows what `fetch(onProgress)` gives. Loads under one `key` take turns, so that a growing run or a moving slider
   * keeps one job under way, not a heap. A load under another key takes over at once.
   */
  async load(key, fetch, render) {
    this.#wanted = { fetch, render };
    if (this.#loading?.key === key) return;
    const turn = { key };
    this.#loading = turn;
    const isCurrent = () => this.#loading === turn && !this.page.closed;
    const onProgress = (share) => isCurrent() && this.bar.style.setProperty("--share", share);
    this.element.setAttribute("aria-busy", "true");
    if (this.later) await this.page.topLoaded;
    while (this.#wanted && this.#loading === turn) {
      const wanted = this.#wanted;
      this.#wanted = null;
      this.bar.style.setProperty("--share", 0);
      try {
        const answer = await wanted.fetch(onProgress);
        await pause(0); // lets the browser paint between panels
        if (!isCurrent()) return;
        this.explain(null);
        await wanted.render(answer);
      } catch (error) {
        if (!isCurrent()) return;
        if (!(error instanceof Refusal)) console.error(error);
        if (this.optional) this.hide();
        else this.explain(error.message);
      }
    }
    if (this.#loading === turn) this.cancel();
  }

  cancel() {
    this.#loading = null;
    this.#wanted = null;
    this.element.removeAttribute("aria-busy");
  }
}
