// Thousands of points that glide from frame to frame. A plain canvas does this smoothly, and needs no WebGL.
import { button, clamp, extent, h, known, setChildren, shortened } from "../core/dom.js";
import { theme } from "../core/theme.js";

const GLIDE_MILLISECONDS = 220;
const HOVER_PIXELS = 14;
export const SHAPES = [
  "M-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0",
  "M0-1.3L1.25 1H-1.25z",
  "M-.9-.9H.9V.9H-.9z",
  "M0-1.3L1.3 0 0 1.3-1.3 0z",
];

const pixelRatio = () => Math.max(devicePixelRatio, 1);
export const isStretched = ({ width, height, clientWidth, clientHeight }) => Math.hypot(width - clientWidth * pixelRatio(), height - clientHeight * pixelRatio()) > 1.5;

/** Sizes a canvas to its box at the screen's resolution, and clears it. */
export function freshContext(canvas) {
  const ratio = pixelRatio();
  Object.assign(canvas, { width: canvas.clientWidth * ratio, height: canvas.clientHeight * ratio });
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  return context;
}

/** Pixel positions that fit the points into a box, with equal scales on both axes. */
export function fitted({ x, y }, width, height, margin) {
  const [[left, right], [bottom, top]] = [extent(x), extent(y)];
  const scale = Math.min((width - 2 * margin) / (right - left || 1), (height - 2 * margin) / (top - bottom || 1));
  return {
    x: Float32Array.from(x, (value) => width / 2 + scale * (value - (left + right) / 2)),
    y: Float32Array.from(y, (value) => height / 2 - scale * (value - (bottom + top) / 2)),
  };
}

const sprites = new Map();

export function sprite(colour, shape = 0) {
  const key = `${colour} ${shape}`;
  if (!sprites.has(key)) {
    const context = h("canvas", { width: 16, height: 16 }).getContext("2d");
    context.setTransform(6, 0, 0, 6, 8, 8);
    context.fillStyle = colour;
    context.fill(new Path2D(SHAPES[shape % SHAPES.length]));
    sprites.set(key, context.canvas);
  }
  return sprites.get(key);
}

export class Scatter {
  #zoom = null;
  #hovered = -1;
  #animation = 0;

  /** `describe(index)` gives the contents of a point's tooltip. */
  constructor(page, describe) {
    this.describe = describe;
    const label = "Embedded samples. The up and down keys go through them, + zooms in on one, and Escape zooms out.";
    this.canvas = h("canvas", { tabindex: 0, role: "img", "aria-label": label });
    this.tooltip = h("div.tooltip", { role: "status", hidden: true });
    this.ring = h("div.ring", { hidden: true });
    this.box = h("div.zoom-box", { hidden: true });
    this.reset = button("Zoom out", () => this.#zoomTo(null), { hidden: true });
    this.element = h("div.scatter", this.canvas, this.ring, this.box, this.reset, this.tooltip);
    page.onResize(this.element, () => this.frame && isStretched(this.canvas) && this.show(this.frame, this.look, false));
    this.#listen();
  }

  /** `look` has a sprite for each point, the `order` to draw them in, any to show `enlarged`, and `labels`: [text, indices] pairs. */
  show(frame, look, glide = true) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    Object.assign(this, { frame, look });
    const [from, to] = [this.points, fitted(frame, width, height, 14)];
    if (this.#zoom) {
      const { x, y, factor } = this.#zoom;
      to.x = to.x.map((value) => (value - x * width) * factor + width / 2);
      to.y = to.y.map((value) => (value - y * height) * factor + height / 2);
    }
    const isStill = !glide || from?.x.length !== to.x.length || matchMedia("(prefers-reduced-motion: reduce)").matches;
    const start = performance.now();
    const advance = () => {
      const time = isStill ? 1 : Math.min(1, (performance.now() - start + 16) / GLIDE_MILLISECONDS);
      const between = (axis) => to[axis].map((value, index) => value + (1 - time) ** 2 * (from[axis][index] - value));
      this.points = time === 1 ? to : { x: between("x"), y: between("y") };
      this.paint(freshContext(this.canvas));
      this.#hover(this.#hovered < to.x.length ? this.#hovered : -1);
      if (time < 1) this.#animation = requestAnimationFrame(advance);
    };
    cancelAnimationFrame(this.#animation);
    advance();
  }

  paint(context) {
    const { x, y } = this.points;
    const size = clamp(420 / Math.sqrt(x.length), 6, 11) * Math.min(1, 0.4 + this.canvas.clientWidth / 1000);
    context.globalAlpha = 0.8;
    const draw = (index, size) => context.drawImage(this.look.sprites[index], x[index] - size / 2, y[index] - size / 2, size, size);
    for (const index of this.look.order) draw(index, size);
    context.globalAlpha = 1;
    for (const index of this.look.enlarged ?? []) draw(index, 1.8 * size);
    this.#paintLabels(context);
  }

  /** Each class's name at its median, or just beside it, unless others are in the way. */
  #paintLabels(context) {
    Object.assign(context, { font: `600 12px ${theme.font}`, textAlign: "center", textBaseline: "middle" });
    const taken = [];
    for (const [name, members] of this.look.labels) {
      const median = (values) => Float32Array.from(members, (index) => values[index]).sort()[members.length >> 1];
      const text = shortened(name, 20);
      const [x, middle, width] = [median(this.points.x), median(this.points.y), context.measureText(text).width + 10];
      const isFree = (y) => !taken.some((other) => Math.abs(other.x - x) < (other.width + width) / 2 && Math.abs(other.y - y) < 19);
      const y = [0, 7, -7, 14, -14].map((shift) => middle + shift).find(isFree);
      if (!known(y)) continue;
      taken.push({ x, y, width });
      Object.assign(context, { fillStyle: theme.surface, globalAlpha: 0.85 });
      context.beginPath();
      context.roundRect(x - width / 2, y - 9, width, 18, 4);
      context.fill();
      Object.assign(context, { fillStyle: theme.ink, globalAlpha: 1 });
      context.fillText(text, x, y + 0.5);
    }
  }

  #hover(index) {
    this.#hovered = index;
    this.tooltip.hidden = this.ring.hidden = index < 0;
    if (index < 0) return;
    const [x, y] = [this.points.x[index], this.points.y[index]];
    const { clientWidth: width, clientHeight: height } = this.canvas;
    Object.assign(this.ring.style, { left: `${x}px`, top: `${y}px` });
    setChildren(this.tooltip, this.describe(index));
    const left = clamp(x > width / 2 ? x - 12 - this.tooltip.offsetWidth : x + 12, 0, width - this.tooltip.offsetWidth);
    Object.assign(this.tooltip.style, { left: `${left}px`, top: `${clamp(y + 12, 0, height - this.tooltip.offsetHeight)}px` });
  }

  #pointAt({ offsetX, offsetY }) {
    let [found, least] = [-1, HOVER_PIXELS];
    for (const index of this.look.order) {
      const distance = Math.hypot(this.points.x[index] - offsetX, this.points.y[index] - offsetY);
      if (distance <= least) [found, least] = [index, distance];
    }
    return found;
  }

  /** Centres on a pixel of the present view, and magnifies by a further `factor`. Null shows everything. */
  #zoomTo(pixel, factor) {
    const old = this.#zoom ?? { x: 0.5, y: 0.5, factor: 1 };
    const moved = (centre, place, size) => centre + (place / size - 0.5) / old.factor;
    const { clientWidth: width, clientHeight: height } = this.canvas;
    this.#zoom = pixel && { x: moved(old.x, pixel[0], width), y: moved(old.y, pixel[1], height), factor: old.factor * factor };
    this.reset.hidden = !pixel;
    this.show(this.frame, this.look);
  }

  #listen() {
    const { canvas, box } = this;
    let corner = null;
    const on = (name, listener) => canvas.addEventListener(name, (event) => this.points && listener(event));
    const dragged = ({ offsetX: x, offsetY: y }) => [Math.min(x, corner[0]), Math.min(y, corner[1]), Math.abs(x - corner[0]), Math.abs(y - corner[1])];
    on("pointerdown", (event) => {
      this.#hover(this.#pointAt(event));
      if (event.pointerType !== "mouse" || event.button) return;
      corner = [event.offsetX, event.offsetY];
      canvas.setPointerCapture(event.pointerId);
    });
    on("pointermove", (event) => {
      this.#hover(corner ? -1 : this.#pointAt(event));
      box.hidden = !corner;
      if (!corner) return;
      const [left, top, width, height] = dragged(event).map((pixels) => `${pixels}px`);
      Object.assign(box.style, { left, top, width, height });
    });
    on("pointerup", (event) => {
      const [left, top, width, height] = corner ? dragged(event) : [];
      [corner, box.hidden] = [null, true];
      if (width > 8 && height > 8) this.#zoomTo([left + width / 2, top + height / 2], Math.min(canvas.clientWidth / width, canvas.clientHeight / height));
    });
    on("pointerleave", (event) => event.pointerType === "mouse" && this.#hover(-1));
    on("blur", () => this.#hover(-1));
    on("dblclick", () => this.#zoomTo(null));
    on("keydown", (event) => {
      const { x, y } = this.points;
      if (event.key === "ArrowDown") this.#hover((this.#hovered + 1) % x.length);
      else if (event.key === "ArrowUp") this.#hover((Math.max(this.#hovered, 0) + x.length - 1) % x.length);
      else if (event.key === "+" && this.#hovered >= 0) this.#zoomTo([x[this.#hovered], y[this.#hovered]], 2);
      else if (event.key === "Escape") this.#zoomTo(null);
      else return;
      event.preventDefault();
    });
  }
}
