// Painting points on a plain canvas, which is smooth at 200,000 of them and needs no WebGL.
import { h, svg } from "../core/dom.js";
import { saveBlob } from "../core/files.js";
import { channels, theme } from "../core/theme.js";
import { clamp, extent, known, scaled } from "../core/values.js";

const MOST_SPRITES = 20_000; // beyond this, points are squares that go straight into the pixels
const KEY_WIDTH = 230;
const TITLE_HEIGHT = 34;
const SHAPES = [
  "M-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0",
  "M0-1.3L1.25 1H-1.25z",
  "M-.9-.9H.9V.9H-.9z",
  "M0-1.3L1.3 0 0 1.3-1.3 0z",
];

const pixelRatio = () => Math.max(devicePixelRatio, 1);

export function isStretched({ width, height, clientWidth, clientHeight }) {
  return Math.hypot(width - clientWidth * pixelRatio(), height - clientHeight * pixelRatio()) > 1.5;
}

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
    x: scaled(x, scale, (width - scale * (left + right)) / 2),
    y: scaled(y, -scale, (height + scale * (bottom + top)) / 2),
  };
}

const sprites = new Map();

/** A mark is a colour and the number of a shape. */
export function sprite([colour, shape]) {
  const key = `${colour} ${shape % SHAPES.length}`;
  if (!sprites.has(key)) {
    const context = h("canvas", { width: 20, height: 20 }).getContext("2d");
    context.setTransform(7.5, 0, 0, 7.5, 10, 10);
    context.fillStyle = colour;
    context.fill(new Path2D(SHAPES[shape % SHAPES.length]));
    sprites.set(key, context.canvas);
  }
  return sprites.get(key);
}

export function swatch([colour, shape]) {
  const path = svg("path", { d: SHAPES[shape % SHAPES.length], fill: colour });
  return svg("svg", { class: "swatch", viewBox: "-1.4 -1.4 2.8 2.8", "aria-hidden": "true" }, path);
}

/** The width of a point, in pixels. Those in front are larger where they are few among many. */
export function pointSizes({ order, front }, width) {
  const size = (amount) => clamp(420 / Math.sqrt(amount), order.length > MOST_SPRITES ? 2 : 6, 11);
  const scale = Math.min(1, 0.4 + width / 1000);
  return [scale * size(order.length), scale * size(front)];
}

/** `look` has the `marks`, each point's place among them, and their `order`, of which the last `front` stand out. */
export function paintPoints(context, { x, y }, look, width, height) {
  const [small, large] = pointSizes(look, width);
  const behind = look.order.length - look.front;
  const images = look.marks.map(sprite);
  for (const [points, size] of [
    [look.order.subarray(0, behind), small],
    [look.order.subarray(behind), large],
  ]) {
    context.globalAlpha = 0.85;
    if (points.length > MOST_SPRITES) paintPixels(context, { x, y }, points, look, width, height);
    else
      for (const at of points)
        context.drawImage(images[look.markOf[at]], x[at] - size / 2, y[at] - size / 2, size, size);
  }
  context.globalAlpha = 1;
}

function paintPixels(context, { x, y }, points, { marks, markOf }, width, height) {
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const colours = new Uint32Array(Uint8Array.from(marks.flatMap(([colour]) => [...channels(colour), 255])).buffer);
  for (const at of points) {
    if (!(x[at] >= 0 && x[at] < width - 1 && y[at] >= 0 && y[at] < height - 1)) continue;
    const first = Math.floor(y[at]) * width + Math.floor(x[at]);
    const colour = colours[markOf[at]];
    pixels[first] = pixels[first + 1] = pixels[first + width] = pixels[first + width + 1] = colour;
  }
  const layer = h("canvas", { width, height });
  layer.getContext("2d").putImageData(image, 0, 0);
  context.drawImage(layer, 0, 0, width, height);
}

/** Each group's name at its median, or just beside it, unless others are in the way. */
export function paintLabels(context, points, labels) {
  Object.assign(context, { font: `600 12px ${theme.font}`, textAlign: "center", textBaseline: "middle" });
  const taken = [];
  for (const [text, members] of labels) {
    const median = (values) => Float32Array.from(members, (index) => values[index]).sort()[members.length >> 1];
    const [x, middle, width] = [median(points.x), median(points.y), context.measureText(text).width + 10];
    const covers = (other, y) => Math.abs(other.x - x) < (other.width + width) / 2 && Math.abs(other.y - y) < 19;
    const y = [0, 7, -7, 14, -14].map((shift) => middle + shift).find((y) => !taken.some((other) => covers(other, y)));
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

/** Saves what `paint(context)` draws at twice the resolution, under a title and beside a `key` of names and marks. */
export function savePainting({ clientWidth: width, clientHeight: height }, paint, { name, title, key = [] }) {
  const [fullWidth, fullHeight] = [width + (key.length ? KEY_WIDTH : 0), height + TITLE_HEIGHT];
  const canvas = h("canvas", { width: 2 * fullWidth, height: 2 * fullHeight });
  const context = canvas.getContext("2d");
  context.scale(2, 2);
  context.fillStyle = theme.surface;
  context.fillRect(0, 0, fullWidth, fullHeight);
  Object.assign(context, { font: `13px ${theme.font}`, textBaseline: "middle", fillStyle: theme.ink });
  context.fillText(title, 10, TITLE_HEIGHT / 2, fullWidth - 20);
  key.forEach((entry, index) => {
    const y = TITLE_HEIGHT + 14 + 18 * index;
    if (entry.mark) context.drawImage(sprite(entry.mark), width + 8, y - 6, 12, 12);
    context.fillText(entry.name, width + (entry.mark ? 26 : 8), y, KEY_WIDTH - 32);
  });
  context.translate(0, TITLE_HEIGHT);
  context.beginPath();
  context.rect(0, 0, width, height);
  context.clip();
  paint(context);
  canvas.toBlob((blob) => saveBlob(blob, name));
}
