// A Plotly figure in the viewer's style. With steps along its x axis, it shows the selected one and sets it on a click.
"use strict";

/** Plotly reads tags in its labels, and %{...} in its templates. */
function plotText(text, longest = 40) {
  const short = text.length > longest ? `${text.slice(0, longest - 1)}…` : text;
  return short.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
}

function axis(title, more = {}) {
  const text = title ? { text: plotText(title), standoff: 6, font: { size: 11 } } : undefined;
  const lines = { gridcolor: theme.line, linecolor: theme.line, zeroline: false, fixedrange: true };
  return { title: text, exponentformat: "power", minexponent: 5, ...lines, ...more };
}

function curve(name, x, y, colour, more = {}) {
  const mode = y.filter(known).length < 16 ? "lines+markers" : "lines";
  const line = { color: colour, width: 2, ...more.line };
  return { name: plotText(name), x, y, mode, marker: { size: 5 }, hovertemplate: "%{y:.4~g}", ...more, line };
}

function heatmap(x, y, z, hovertemplate, more = {}) {
  const colorscale = theme.ramp.map((colour, index) => [index / (theme.ramp.length - 1), colour]);
  const colorbar = { thickness: 8, outlinewidth: 0, xpad: 4, ypad: 0, exponentformat: "power" };
  return { type: "heatmap", x, y, z, colorscale, colorbar, hovertemplate: `${hovertemplate}<extra></extra>`, ...more };
}

/** A log axis, for curves whose few huge values would flatten all the others. */
function valueAxis(traces) {
  const values = traces.flatMap((trace) => trace.y.filter(known)).sort((a, b) => a - b);
  const isSpiky = values[0] > 0 && values.at(-1) > 50 * values[Math.floor(0.75 * values.length)];
  return axis(null, { type: isSpiky ? "log" : "linear", nticks: 5, dtick: isSpiky ? logTick(values) : undefined });
}

function logTick(values) {
  const [low, high] = extent(values.filter((value) => value > 0));
  return Math.max(1, Math.ceil(Math.log10(high / low) / 5));
}

/** The layout that marks the step to keep, and those about as good. */
function verdictMarks(verdict, { labelled = false } = {}) {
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

class Chart {
  constructor(page, label, { byStep = true } = {}) {
    this.page = page;
    this.plot = h("div.plot", { role: "img", "aria-label": label });
    this.cursor = h("div.cursor", { hidden: true });
    this.element = h("div.chart", this.plot, this.cursor);
    page.on("close", () => Plotly.purge(this.plot));
    page.onResize(this.element, () => this.last && this.draw(...this.last));
    if (!byStep) return;
    page.on("step", () => this.#placeCursor());
    this.element.classList.add("by-step");
    // In the capture phase, since Plotly keeps the event to itself.
    this.element.addEventListener("pointerdown", (event) => this.#pick(event), true);
  }

  stepAxis(steps = this.page.steps) {
    const [first, last] = [steps[0], steps.at(-1)];
    const margin = (last - first) / 100 || 1;
    const ticks = last - first < 8 ? { dtick: 1 } : {};
    return axis(this.page.stepUnit, { range: [first - margin, last + margin], showgrid: false, showline: true, ...ticks });
  }

  async draw(traces, layout) {
    this.last = [traces, layout];
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!width || !height) return;
    const common = {
      width,
      height,
      margin: { l: 52, r: 12, t: 20, b: 38 },
      paper_bgcolor: theme.surface,
      plot_bgcolor: theme.surface,
      font: { family: theme.font, size: 11, color: theme.muted },
      showlegend: false,
      legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom", bgcolor: "rgba(0,0,0,0)" },
      hovermode: traces[0]?.type === "heatmap" ? "closest" : "x unified",
      hoverlabel: { bgcolor: theme.surface, bordercolor: theme.line, font: { color: theme.ink }, namelength: -1 },
      dragmode: false,
    };
    await Plotly.react(this.plot, traces, { ...common, ...layout }, { displayModeBar: false, showTips: false });
    this.#placeCursor();
  }

  save(name) {
    return Plotly.toImage(this.plot, { format: "png", scale: 2 }).then((address) => saveAddress(address, name));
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
