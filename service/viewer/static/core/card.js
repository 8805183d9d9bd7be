// A panel's frame: its title, controls, downloads, progress and errors.
import { button, h } from "./dom.js";
import { saveTable } from "./files.js";

export class Card {
  #wanted = null;
  #loading = null;

  /** `table()` gives the rows to save as CSV, and `figure.save(name)` saves a picture. */
  constructor(page, id, title, { controls = [], table, figure } = {}) {
    const name = (suffix) => `${page.fileName}-${id}.${suffix}`;
    this.heading = h("h2", { id: `${id}-title` }, title);
    this.caption = h("p.caption");
    this.body = h("div.body");
    this.foot = h("div.foot");
    this.message = h("p.message", { role: "status", hidden: true });
    this.bar = h("div.progress", { role: "progressbar", "aria-label": `Computing ${title}` });
    this.downloads = h(
      "div.downloads",
      table && button("CSV", () => saveTable(table(), name("csv")), { "aria-label": `Download ${title} as CSV` }),
      figure && button("PNG", () => figure.save(name("png")), { "aria-label": `Download ${title} as PNG` }),
    );
    const head = h("div.head", this.heading, h("div.controls", controls), this.downloads);
    const attributes = { id, "aria-labelledby": this.heading.id };
    this.element = h("section.card", attributes, this.bar, head, this.caption, this.message, this.body, this.foot);
  }

  /** Shows `text` in place of the content, or the content again if there is none. */
  explain(text) {
    this.message.textContent = text ?? "";
    this.message.hidden = !text;
    this.element.classList.toggle("empty", Boolean(text));
  }

  /**
   * Shows what `fetch(onProgress)` gives. Loads under one `key` take turns, so that a growing run or a moving slider
   * keeps one job under way, not a heap. A load under another key takes over at once.
   */
  async load(key, fetch, render) {
    this.#wanted = { fetch, render };
    if (this.#loading?.key === key) return;
    const turn = (this.#loading = { key });
    const isCurrent = () => this.#loading === turn && this.element.isConnected;
    const onProgress = (share) => isCurrent() && this.bar.style.setProperty("--share", share);
    this.element.setAttribute("aria-busy", "true");
    while (this.#wanted && this.#loading === turn) {
      const wanted = this.#wanted;
      this.#wanted = null;
      this.bar.style.setProperty("--share", 0);
      try {
        const answer = await wanted.fetch(onProgress);
        await new Promise((resume) => setTimeout(resume)); // lets the browser paint between panels
        if (!isCurrent()) return;
        this.explain(null);
        await wanted.render(answer);
      } catch (error) {
        if (!isCurrent()) return;
        if (error.constructor !== Error) console.error(error); // a fault of the viewer, not a refusal
        this.explain(error.message);
      }
    }
    if (this.#loading === turn) this.cancel();
  }

  cancel() {
    this.#loading = this.#wanted = null;
    this.element.removeAttribute("aria-busy");
  }
}
