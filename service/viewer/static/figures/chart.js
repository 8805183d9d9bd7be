// A Plotly figure in the viewer's style. With steps along its x axis, it shows the selected one and sets it on a click.
import { h } from "../core/dom.js";
import { saveAddress } from "../core/files.js";
import { number, shortened } from "../core/format.js";
import { source } from "../core/source.js";
import { theme } from "../core/theme.js";
import { indices, known } from "../core/values.js";

const CROWD = 4; // steps that would share a pixel
const SAVED_SIZE = { width: 720, height: 420 };
let plotlyLoaded = null; // on first use: it takes longer than all the rest of the page

/** Plotly reads tags in its labels, and %{...} in its templates. */
export function plotText(text) {
  return text.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function axis(title, more = {}) {
  const text = title ? { text: plotText(shortened(title, 40)), standoff: 6, font: { size: 11 } } : undefined;
  const lines = { gridcolor: theme.line, linecolor: theme.line, zeroline: false, fixedrange: true, automargin: true };
  return { title: text, exponentformat: "power", minexponent: 5, ...lines, ...more };
}

export function curve(name, x, y, colour, more = {}) {
  const mode = y.filter(known).length < 16 ? "lines+markers" : "lines";
  const line = { color: colour, width: 2, ...more.line };
  return { name: plotText(name), x, y, mode, marker: { size: 5 }, hovertemplate: "%{y:.4~g}", ...more, line };
}

export function heatmap(x, y, z, hovertemplate, more = {}) {
  const colorscale = theme.ramp.map((colour, index) => [index / (theme.ramp.length - 1), colour]);
  const colorbar = { thickness: 8, outlinewidth: 0, xpad: 4, ypad: 0, exponentformat: "power" };
  const hover = { hovertemplate: `${hovertemplate}<extra></extra>`, hoverongaps: false };
  return { type: "heatmap", x, y, z, colorscale, colorbar, ...hover, ...more };
}

/** It turns logarithmic where a few huge values would flatten all the others. */
export function valueAxis(title, traces) {
  const values = traces.flatMap((trace) => trace.y.filter(known)).sort((a, b) => a - b);
  const isSpiky = values[0] > 0 && values.at(-1) > 50 * values[Math.floor(0.75 * values.length)];
  if (isSpiky) return logAxis(title, values[0], values.at(-1));
  return axis(title, { nticks: 6, ticksuffix: " ", exponentformat: "e", minexponent: 3 });
}

/** Labelled at powers of ten, and at 2 and 5 too where the values span few of those. */
export function logAxis(title, low, high, more = {}) {
  const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const stride = Math.ceil((last - first) / 6) || 1;
  const powers = [...indices(last - first + 1)].map((index) => first + index).filter((power) => power % stride === 0);
  const digits = high < 50 * low ? [1, 2, 5] : [1];
  const tickvals = powers.flatMap((power) => digits.map((digit) => Number(`${digit}e${power}`)));
  const ticktext = tickvals.map((value) => `${number(value).replace(".00e", "e")} `);
  return axis(title, { type: "log", tickvals, ticktext, ...more });
}

/** The layout that marks the step to keep, and those about as good. */
export function verdictMarks(verdict, { labelled = false } = {}) {
  if (!verdict || verdict.confidence === "none") return {};
  const tall = { xref: "x", yref: "paper", y0: 0, y1: 1, layer: "below" };
  const [first, last] = verdict.good_steps;
  const line = { color: theme.keep, width: 1.5, dash: "3px,3px" };
  const above = { x: verdict.step, y: 1, yref: "paper", yanchor: "bottom", showarrow: false };
  if (!Object.keys(verdict.curve).some((step) => Number(step) > verdict.step)) above.xanchor = "right";
  return {
    shapes: [
      { type: "rect", x0: first, x1: last, fillcolor: theme.keep, opacity: 0.12, line: { width: 0 }, ...tall },
      { type: "line", x0: verdict.step, x1: verdict.step, line, ...tall },
    ],
    annotations: labelled ? [{ text: `<b>keep ${verdict.step}</b>`, font: { color: theme.keep }, ...above }] : [],
  };
}

/** The mark of a curve in a key that is made of elements. */
export function stroke({ color, dash }) {
  const element = h("i.stroke", { "data-dash": dash });
  element.style.borderColor = color;
  return element;
}

/** Curves, each with its `name`, `steps` and `values`, as rows to save. */
export function longTable(curves) {
  return curves.flatMap(({ name, steps, values }) =>
    steps.map((step, at) => ({ series: name, step, value: values[at] })),
  );
}

export const valueAt = ({ steps, values }, step) => values[steps.indexOf(step)];

export class Chart {
  constructor(page, label, { byStep = true } = {}) {
    this.page = page;
    this.plot = h("div.plot", { role: "img", "aria-label": label });
    this.cursor = h("div.cursor", { hidden: true });
    this.element = h("div.chart", this.plot, this.cursor);
    this.byStep = byStep;
    page.onClose(() => window.Plotly?.purge(this.plot));
    page.onResize(this.element, () => this.#isStretched() && this.draw(...this.last));
    if (!byStep) return;
    page.watch(
      () => [page.step],
      () => this.#placeCursor(),
    );
    // A finger that scrolls the page ends in no pointerup. The capture phase, since Plotly keeps events to itself.
    this.element.addEventListener("pointerup", (event) => event.pointerType === "mouse" || this.#pick(event), true);
    this.element.addEventListener("pointerdown", (event) => event.pointerType === "mouse" && this.#pick(event), true);
  }

  /** A heat map's cells reach past the first and the last step, so it finds its own range. */
  stepAxis({ cells = false } = {}) {
    const [first, last] = [this.page.steps[0], this.page.steps.at(-1)];
    const zero = logarithmicZero(this.page.steps);
    if (zero) {
      const range = cells ? {} : { range: [Math.log10(first || zero) - 0.05, Math.log10(last) + 0.05], showline: true };
      const { tickvals, ...powers } = logAxis(this.page.stepUnit, first || 2 * zero, last, {
        showgrid: false,
        ticks: "",
      });
      const ticks = first ? { tickvals } : { tickvals: [zero, ...tickvals], ticktext: ["0", ...powers.ticktext] };
      return { ...powers, ...ticks, ...range, labelalias: { [zero]: "0" }, hoverformat: "~f", stepZero: zero };
    }
    const margin = (last - first) / 100 || 1;
    const range = cells ? {} : { range: [first - margin, last + margin], showline: true };
    const dtick = last - first < 8 ? 1 : undefined;
    return axis(this.page.stepUnit, { showgrid: false, ticks: "", nticks: 8, dtick, ...range });
  }

  async draw(traces, layout) {
    const wanted = [traces, layout];
    this.last = wanted;
    this.element.setAttribute("aria-busy", "true");
    if (!source.live) await this.page.topLoaded; // the samples are a moment away, and Plotly would hold them up
    plotlyLoaded ??= source.loadPlotly();
    const isLoaded = await plotlyLoaded.then(
      () => true,
      () => false,
    );
    if (!isLoaded) plotlyLoaded = null; // the page says that the service is lost, and draws again when it is back
    if (wanted !== this.last) return;
    const { clientWidth: width, clientHeight: height } = this.element;
    if (isLoaded && width && height) {
      const options = { displayModeBar: false, showTips: false };
      const [data, whole] = withZeroShown(traces, { width, height, ...commonLayout(traces), ...layout });
      await window.Plotly.react(this.plot, data, whole, options);
      this.#placeCursor();
    }
    this.element.removeAttribute("aria-busy");
  }

  /** Away from the page, a figure needs a title and a key of its own. */
  async save(name, title) {
    const { data, layout } = this.plot;
    const alone = {
      title: { text: plotText(title), font: { size: 13, color: theme.ink }, x: 0.02 },
      showlegend: data[0].type !== "heatmap",
      legend: { x: 1.02, xanchor: "left", y: 1, yanchor: "top" },
      margin: { ...layout.margin, t: 56 },
    };
    const size = {
      width: Math.max(layout.width, SAVED_SIZE.width),
      height: Math.max(layout.height, SAVED_SIZE.height),
    };
    const figure = { data, layout: { ...layout, ...alone } };
    saveAddress(await window.Plotly.toImage(figure, { format: "png", scale: 2, ...size }), name);
  }

  #isStretched() {
    const { layout } = this.plot;
    return this.last && (layout?.width !== this.element.clientWidth || layout?.height !== this.element.clientHeight);
  }

  /** The cursor is an element above the plot, so that playing through the steps redraws nothing. */
  #placeCursor() {
    const area = this.plot._fullLayout?._size;
    if (!area || !this.byStep) return;
    const [low, high] = this.plot._fullLayout.xaxis.range;
    const zero = logarithmicZero(this.page.steps);
    const share = ((zero ? Math.log10(this.page.step || zero) : this.page.step) - low) / (high - low);
    this.cursor.hidden = !(share >= 0 && share <= 1);
    Object.assign(this.cursor.style, {
      left: `${area.l + share * area.w}px`,
      top: `${area.t}px`,
      height: `${area.h}px`,
    });
  }

  #pick(event) {
    const area = this.plot._fullLayout?._size;
    if (!area) return;
    const box = this.plot.getBoundingClientRect();
    const [x, y] = [(event.clientX - box.left - area.l) / area.w, (event.clientY - box.top - area.t) / area.h];
    const [low, high] = this.plot._fullLayout.xaxis.range;
    const place = low + x * (high - low);
    if (x >= 0 && x <= 1 && y >= 0 && y <= 1)
      this.page.choose(logarithmicZero(this.page.steps) ? 10 ** place - 0.01 : place);
  }
}

/** For steps such as 0, 1, 2, 4, ..., which crowd at the start: where a logarithmic axis shows step 0. Else null. */
function logarithmicZero(steps) {
  const isCrowded = steps.length > CROWD && steps[0] >= 0 && steps[CROWD] < steps.at(-1) / 500;
  return isCrowded && steps[1] - steps[0] < (steps.at(-1) - steps.at(-2)) / 20 ? (steps[0] || steps[1]) / 2 : null;
}

/** A logarithmic axis has no place for 0, and wants its annotations in powers of ten. */
function withZeroShown(traces, layout) {
  const moved = (values, { stepZero } = {}) =>
    stepZero ? values.map((value) => (value === 0 ? stepZero : value)) : values;
  const data = traces.map((trace) => ({ ...trace, x: moved(trace.x, layout.xaxis), y: moved(trace.y, layout.yaxis) }));
  const zero = layout.xaxis.stepZero;
  if (!zero) return [data, layout];
  const shapes = layout.shapes?.map((shape) => ({ ...shape, x0: shape.x0 || zero, x1: shape.x1 || zero }));
  const annotations = layout.annotations?.map((note) => ({ ...note, x: Math.log10(note.x || zero) }));
  return [data, { ...layout, shapes, annotations }];
}

function commonLayout(traces) {
  return {
    margin: { l: 56, r: 20, t: 20, b: 38 },
    paper_bgcolor: theme.surface,
    plot_bgcolor: theme.surface,
    font: { family: theme.font, size: 11, color: theme.muted },
    showlegend: false,
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom", bgcolor: "rgba(0,0,0,0)" },
    hovermode: traces[0]?.type === "heatmap" ? "closest" : "x unified",
    hoverlabel: { bgcolor: theme.surface, bordercolor: theme.line, font: { color: theme.ink }, namelength: -1 },
    dragmode: false,
  };
}
