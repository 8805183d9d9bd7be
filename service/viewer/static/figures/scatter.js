// Points that glide from frame to frame, and can be hovered, opened, lassoed and zoomed.
import { button, h, setChildren, svg } from "../core/dom.js";
import { number } from "../core/format.js";
import { theme } from "../core/theme.js";
import { clamp, extent, indices, scaled, those } from "../core/values.js";
import { savedKey } from "./colouring.js";
import { fitted, freshContext, isStretched, paintLabels, paintPoints, pointSizes, savePainting } from "./painting.js";

const GLIDE_MILLISECONDS = 220;
const MOST_GLIDING = 20_000;
const HOVER_PIXELS = 14;
const DRAG_PIXELS = 6;
const MARGIN = 14;
const AXIS_PIXELS = 36;
const KEYS = "Up and down go through the samples, Enter opens one, + and - zoom, and S selects all in view.";

export class Scatter {
  #hovered = -1;
  #animation = 0;
  #drag = null;

  /**
   * `describe(point)` gives a tooltip's contents, `onOpen(point)` answers a click, and `onSelect(points)` a lasso.
   * The zoom is kept in the page's state under `zoomName`.
   */
  constructor(page, label, { zoomName, describe, onOpen, onSelect }) {
    Object.assign(this, { page, zoomName, describe, onOpen, onSelect });
    this.canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": `${label}. ${KEYS}` });
    this.tooltip = h("div.tooltip", { role: "status", hidden: true });
    this.ring = h("div.ring", { hidden: true });
    this.pin = h("div.ring.opened", { hidden: true });
    this.outline = svg("polygon", {});
    this.zoomOut = button("Zoom out", () => this.#setZoom(null), { hidden: true });
    // A finger scrolls the page, until it is told to draw.
    const lasso = button("Lasso", () => lasso.setAttribute("aria-pressed", this.element.classList.toggle("drawing")));
    lasso.classList.add("for-touch");
    const tools = h(
      "div.tools",
      lasso,
      button("Zoom in", () => this.#zoomIn()),
      this.zoomOut,
    );
    const overlay = svg("svg", { class: "lasso" }, this.outline);
    this.element = h("div.scatter", this.canvas, overlay, this.pin, this.ring, tools, this.tooltip);
    const redraw = (glide) => this.frame && this.show(this.frame, this.look, { opened: this.opened, glide });
    page.onResize(this.element, () => isStretched(this.canvas) && redraw(false));
    page.watch(
      () => [page.get(zoomName)],
      () => redraw(true),
    );
    this.#listen();
  }

  /** The centre of the view, as shares of the whole picture, and how much it is magnified. */
  get #zoom() {
    const [x, y, factor] = this.page.get(this.zoomName)?.split("_").map(Number) ?? [];
    return Number.isFinite(x + y) && factor > 1 ? { x, y, factor } : { x: 0.5, y: 0.5, factor: 1 };
  }

  /** A `frame` has `x` and `y`, and `axes` if they mean something: for each its title and the top of its range. */
  show(frame, look, { opened = -1, glide = false } = {}) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    Object.assign(this, { frame, look, opened });
    if (!width || !height) return;
    this.zoomOut.hidden = this.#zoom.factor === 1;
    const [from, to] = [this.points, this.#placed(frame)];
    const mayMove = glide && !matchMedia("(prefers-reduced-motion: reduce)").matches;
    const moves = mayMove && from?.x.length === to.x.length && to.x.length <= MOST_GLIDING;
    const start = performance.now();
    const advance = () => {
      const left = moves ? Math.max(0, 1 - (performance.now() - start + 16) / GLIDE_MILLISECONDS) : 0;
      const between = (axis) => to[axis].map((value, at) => value + left ** 2 * (from[axis][at] - value));
      this.points = left ? { x: between("x"), y: between("y") } : to;
      this.#paint(freshContext(this.canvas));
      this.#mark(this.pin, opened);
      this.#hover(this.#hovered < to.x.length ? this.#hovered : -1);
      if (left) this.#animation = requestAnimationFrame(advance);
    };
    cancelAnimationFrame(this.#animation);
    advance();
  }

  save(name, title) {
    savePainting(this.canvas, (context) => this.#paint(context), { name, title, key: savedKey(this.look) });
  }

  #placed({ x, y, axes }) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const along = (values, top, from, to) => scaled(values, (to - from) / top, from);
    const whole = axes
      ? {
          x: along(x, axes.x.top, AXIS_PIXELS + 8, width - MARGIN),
          y: along(y, axes.y.top, height - AXIS_PIXELS, MARGIN),
        }
      : fitted({ x, y }, width, height, MARGIN);
    const zoom = this.#zoom;
    if (zoom.factor === 1) return whole;
    return {
      x: scaled(whole.x, zoom.factor, width * (0.5 - zoom.x * zoom.factor)),
      y: scaled(whole.y, zoom.factor, height * (0.5 - zoom.y * zoom.factor)),
    };
  }

  #paint(context) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (this.frame.axes) this.#paintAxes(context, width, height);
    paintPoints(context, this.points, this.look, width, height);
    if (!this.frame.axes) paintLabels(context, this.points, this.look.labels);
  }

  #paintAxes(context, width, height) {
    const { axes } = this.frame;
    const ticks = (top) => [0, 0.25, 0.5, 0.75, 1].map((share) => share * top);
    const [xs, ys] = [ticks(axes.x.top), ticks(axes.y.top)];
    const at = this.#placed({ x: xs, y: ys, axes });
    Object.assign(context, { font: `11px ${theme.font}`, textBaseline: "middle", textAlign: "center" });
    for (const tick of xs.keys()) {
      context.fillStyle = theme.line;
      context.fillRect(at.x[tick], 0, 1, height - AXIS_PIXELS);
      context.fillRect(AXIS_PIXELS + 8, at.y[tick], width, 1);
      context.fillStyle = theme.muted;
      context.fillText(number(xs[tick]), at.x[tick], height - AXIS_PIXELS + 12);
      context.fillText(number(ys[tick]), AXIS_PIXELS - 8, at.y[tick]);
    }
    context.fillText(axes.x.title, (width + AXIS_PIXELS) / 2, height - 8);
    context.save();
    context.rotate(-Math.PI / 2);
    context.fillText(axes.y.title, (AXIS_PIXELS - height) / 2, 7);
    context.restore();
  }

  #mark(ring, point) {
    ring.hidden = point < 0;
    if (point >= 0) Object.assign(ring.style, { left: `${this.points.x[point]}px`, top: `${this.points.y[point]}px` });
  }

  #hover(point) {
    this.#hovered = point;
    this.#mark(this.ring, point);
    this.tooltip.hidden = point < 0;
    if (point < 0) return;
    const [x, y] = [this.points.x[point], this.points.y[point]];
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const { offsetWidth, offsetHeight } = setChildren(this.tooltip, this.describe(point));
    const left = clamp(x > width / 2 ? x - 12 - offsetWidth : x + 12, 0, width - offsetWidth);
    Object.assign(this.tooltip.style, { left: `${left}px`, top: `${clamp(y + 12, 0, height - offsetHeight)}px` });
  }

  /** The point that is painted on top at this pixel, or else the nearest. */
  #pointAt([x, y]) {
    const { order, front } = this.look;
    const [small, large] = pointSizes(this.look, this.canvas.clientWidth);
    let found = -1;
    let least = HOVER_PIXELS;
    for (let place = order.length - 1; place >= 0; place--) {
      const point = order[place];
      const distance = Math.sqrt((this.points.x[point] - x) ** 2 + (this.points.y[point] - y) ** 2);
      if (distance <= 0.45 * (place >= order.length - front ? large : small)) return point;
      if (distance < least) [found, least] = [point, distance];
    }
    return found;
  }

  /** The points inside an outline. The canvas fills it, which is quicker than testing each point against its edges. */
  #inside(corners) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const context = h("canvas", { width, height }).getContext("2d", { willReadFrequently: true });
    context.fill(new Path2D(`M${corners.join("L")}z`));
    const filled = context.getImageData(0, 0, width, height).data;
    const { x, y } = this.points;
    const isInView = (at) => x[at] >= 0 && x[at] < width && y[at] >= 0 && y[at] < height;
    return those(
      indices(x.length),
      (at) => isInView(at) && filled[4 * (Math.floor(y[at]) * width + Math.floor(x[at])) + 3] > 127,
    );
  }

  /** Centres on a pixel of the present view, and magnifies by a further `factor`. Null shows everything. */
  #setZoom(pixel, factor) {
    const old = this.#zoom;
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const moved = (centre, place, size) => (centre + (place / size - 0.5) / old.factor).toFixed(4);
    const zoom = pixel && [
      moved(old.x, pixel[0], width),
      moved(old.y, pixel[1], height),
      (old.factor * factor).toFixed(2),
    ];
    this.page.set({ [this.zoomName]: zoom?.[2] > 1 ? zoom.join("_") : null });
  }

  /** On the sample that is hovered or open, or else on the middle. */
  #zoomIn(factor = 2) {
    const point = this.#hovered >= 0 ? this.#hovered : this.opened;
    const middle = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2];
    this.#setZoom(point >= 0 ? [this.points.x[point], this.points.y[point]] : middle, factor);
  }

  #endDrag({ corners, zooms }) {
    const [[left, right], [top, bottom]] = [0, 1].map((axis) => extent(corners.map((corner) => corner[axis])));
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (Math.max(right - left, bottom - top) < DRAG_PIXELS) {
      const point = this.#pointAt(corners[0]);
      if (point >= 0) this.onOpen(point);
    } else if (zooms) {
      this.#setZoom(
        [(left + right) / 2, (top + bottom) / 2],
        Math.min(width / (right - left), height / (bottom - top)),
      );
    } else {
      this.onSelect(this.#inside(corners));
    }
  }

  #onKey(event) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const { order, front } = this.look;
    const turn = (by) => {
      const among = order.slice(order.length - front).sort();
      const place = among.indexOf(this.#hovered);
      this.#hover(among.at(place < 0 ? Math.min(by, 0) : (place + by) % among.length) ?? -1);
    };
    const act = {
      ArrowDown: () => turn(1),
      ArrowUp: () => turn(-1),
      Enter: () => this.#hovered >= 0 && this.onOpen(this.#hovered),
      "+": () => this.#zoomIn(),
      "-": () => this.#zoomIn(0.5),
      s: () =>
        this.onSelect(
          this.#inside([
            [0, 0],
            [width, 0],
            [width, height],
            [0, height],
          ]),
        ),
      Escape: () => this.#setZoom(null),
    }[event.key === "S" ? "s" : event.key];
    if (!act || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    act();
  }

  #listen() {
    const on = (name, listener) => this.canvas.addEventListener(name, (event) => this.points && listener(event));
    const pixel = (event) => [event.offsetX, event.offsetY];
    const setDrag = (drag) => {
      this.#drag = drag;
      this.outline.setAttribute("points", drag?.corners.join(" ") ?? "");
    };
    on("pointerdown", (event) => {
      if (event.button) return;
      this.canvas.setPointerCapture(event.pointerId);
      setDrag({ corners: [pixel(event)], zooms: event.shiftKey });
    });
    on("pointermove", (event) => {
      this.#hover(this.#drag ? -1 : this.#pointAt(pixel(event)));
      if (!this.#drag) return;
      const { corners, zooms } = this.#drag;
      const [[left, top], [x, y]] = [corners[0], pixel(event)];
      setDrag({
        zooms,
        corners: zooms
          ? [
              [left, top],
              [x, top],
              [x, y],
              [left, y],
            ]
          : [...corners, [x, y]],
      });
    });
    on("pointerup", () => {
      const drag = this.#drag;
      setDrag(null);
      if (drag) this.#endDrag(drag);
    });
    on("pointercancel", () => setDrag(null));
    on("pointerleave", () => this.#hover(-1));
    on("blur", () => this.#hover(-1));
    on("dblclick", () => this.#setZoom(null));
    on("keydown", (event) => this.#onKey(event));
  }
}
