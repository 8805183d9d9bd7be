// A Plotly figure in the viewer's style. With steps along its x axis, it shows the selected one and sets it on a click.
import { h, known, number, shortened } from "../core/dom.js";
import { saveAddress } from "../core/files.js";
import { source } from "../core/source.js";
import { theme } from "../core/theme.js";

let plotlyLoaded = null; // on first use: it takes longer than all the rest of the page

/** Plotly reads tags in its labels, and %{...} in its templates. */
export function plotText(text, longest = 40) {
  return shortened(text, longest).replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function axis(title, more = {}) {
  const text = title ? { text: plotText(title), standoff: 6, font: { size: 11 } } : undefined;
  const lines = { gridcolor: theme.line, linecolor: theme.line, zeroline: false, fixedrange: true };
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
  return { type: "heatmap", x, y, z, colorscale, colorbar, hovertemplate: `${hovertemplate}<extra></extra>`, ...more };
}

/** A log axis, for curves whose few huge values would flatten all the others. */
export function valueAxis(traces) {
  const values = traces.flatMap((trace) => trace.y.filter(known)).sort((a, b) => a - b);
  const isSpiky = values[0] > 0 && values.at(-1) > 50 * values[Math.floor(0.75 * values.length)];
  return isSpiky ? logAxis(null, values[0], values.at(-1)) : axis(null, { nticks: 6, ticksuffix: " ", exponentformat: "e", minexponent: 3 });
}

/** Labelled at powers of ten, and at 2 and 5 too where the values span few of those. */
export function logAxis(title, low, high, more = {}) {
  const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const stride = Math.ceil((last - first) / 6) || 1;
  const powers = Array.from({ length: last - first + 1 }, (_, index) => first + index).filter((power) => power % stride === 0);
  const tickvals = powers.flatMap((power) => (high < 50 * low ? [1, 2, 5] : [1]).map((digit) => Number(`${digit}e${power}`)));
  const ticktext = tickvals.map((value) => `${number(value).replace(".00e", "e")} `);
  return axis(title, { type: "log", tickvals, ticktext, ...more });
}

/** The layout that marks the step to keep, and those about as good. */
export function verdictMarks(verdict, { labelled = false } = {}) {
  if (!verdict || verdict.confidence === "none") return {};
  const tall = { xref: "x", yref: "paper", y0: 0, y1: 1, layer: "below" };
  const [first, last] = verdict.good_steps;
  const label = { x: verdict.step, y: 1, yref: "paper", yanchor: "bottom", showarrow: false, font: { color: theme.keep } };
  return {
    shapes: [
      { type: "rect", x0: first, x1: last, fillcolor: theme.keep, opacity: 0.12, line: { width: 0 }, ...tall },
      { type: "line", x0: verdict.step, x1: verdict.step, line: { color: theme.keep, width: 1.5, dash: "3px,3px" }, ...tall },
    ],
    annotations: labelled ? [{ text: `<b>keep ${verdict.step}</b>`, ...label }] : [],
  };
}

export class Chart {
  constructor(page, label, { byStep = true } = {}) {
    this.page = page;
    this.plot = h("div.plot", { role: "img", "aria-label": label });
    this.cursor = h("div.cursor", { hidden: true });
    this.element = h("div.chart", this.plot, this.cursor);
    page.on("close", () => window.Plotly?.purge(this.plot));
    page.onResize(this.element, () => this.#isStretched() && this.draw(...this.last));
    if (!byStep) return;
    page.on("step", () => this.#placeCursor());
    this.element.classList.add("by-step");
    // In the capture phase, since Plotly keeps the event to itself.
    this.element.addEventListener("pointerdown", (event) => this.#pick(event), true);
  }

  /** A heat map's cells reach past the first and the last step, so it finds its own range. */
  stepAxis({ cells = false } = {}) {
    const [first, last] = [this.page.steps[0], this.page.steps.at(-1)];
    const margin = (last - first) / 100 || 1;
    const range = cells ? {} : { range: [first - margin, last + margin], showline: true };
    return axis(this.page.stepUnit, { showgrid: false, ticks: "", nticks: 8, dtick: last - first < 8 ? 1 : undefined, ...range });
  }

  async draw(traces, layout) {
    const wanted = (this.last = [traces, layout]);
    await (plotlyLoaded ??= source.loadPlotly());
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!width || !height || wanted !== this.last) return;
    const common = {
      width,
      height,
      margin: { l: 52, r: 20, t: 20, b: 38 },
      paper_bgcolor: theme.surface,
      plot_bgcolor: theme.surface,
      font: { family: theme.font, size: 11, color: theme.muted },
      showlegend: false,
      legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom", bgcolor: "rgba(0,0,0,0)" },
      hovermode: traces[0]?.type === "heatmap" ? "closest" : "x unified",
      hoverlabel: { bgcolor: theme.surface, bordercolor: theme.line, font: { color: theme.ink }, namelength: -1 },
      dragmode: false,
    };
    await window.Plotly.react(this.plot, traces, { ...common, ...layout }, { displayModeBar: false, showTips: false });
    this.#placeCursor();
  }

  save(name) {
    // Away from the page, a figure of several curves needs a key of its own.
    const { data, layout } = this.plot;
    const legend = { x: 1.02, xanchor: "left", y: 1, yanchor: "top" };
    const keyed = data.length > 1 ? { showlegend: true, legend } : {};
    const size = { width: Math.max(layout.width, 720), height: Math.max(layout.height, 400) };
    const picture = window.Plotly.toImage({ data, layout: { ...layout, ...keyed } }, { format: "png", scale: 2, ...size });
    return picture.then((address) => saveAddress(address, name));
  }

  #isStretched() {
    const { layout } = this.plot;
    return this.last && (layout?.width !== this.element.clientWidth || layout?.height !== this.element.clientHeight);
  }

  /** The cursor is an element above the plot, so that playing through the steps redraws nothing. */
  #placeCursor() {
    const area = this.plot._fullLayout?._size;
    if (!area || !this.element.classList.contains("by-step")) return;
    const [low, high] = this.plot._fullLayout.xaxis.range;
    const share = (this.page.step - low) / (high - low);
    this.cursor.hidden = !(share >= 0 && share <= 1);
    Object.assign(this.cursor.style, { left: `${area.l + share * area.w}px`, top: `${area.t}px`, height: `${area.h}px` });
  }

  #pick(event) {
    const area = this.plot._fullLayout?._size;
    if (!area) return;
    const box = this.plot.getBoundingClientRect();
    const [x, y] = [(event.clientX - box.left - area.l) / area.w, (event.clientY - box.top - area.t) / area.h];
    const [low, high] = this.plot._fullLayout.xaxis.range;
    if (x >= 0 && x <= 1 && y >= 0 && y <= 1) this.page.choose(low + x * (high - low));
  }
}
