// Light and dark. The style sheet holds the colours; figures read them from here.
import { clamp } from "./values.js";

const COLOURS = ["surface", "ink", "muted", "line", "faint", "keep", "train", "validation", "test", "signal"];

export const theme = {
  dark: false,

  apply(dark) {
    this.dark = dark;
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    document.getElementById("theme").textContent = dark ? "Light" : "Dark";
    const style = getComputedStyle(document.documentElement);
    for (const name of COLOURS) this[name] = style.getPropertyValue(`--${name}`).trim();
    this.font = style.fontFamily;
    this.palette = style.getPropertyValue("--palette").trim().split(/\s+/);
    this.ramp = style.getPropertyValue("--ramp").trim().split(/\s+/);
  },

  /** The colour of the `index`th class or run. */
  colour(index) {
    return this.palette[index % this.palette.length];
  },

  /** The colour at `share` of the way along the ramp. */
  graded(share) {
    const place = clamp(share, 0, 1) * (this.ramp.length - 1);
    const [low, high] = [Math.floor(place), Math.ceil(place)].map((index) => channels(this.ramp[index]));
    const mixed = low.map((value, index) => Math.round(value + (place % 1) * (high[index] - value)));
    return `#${mixed.map((value) => value.toString(16).padStart(2, "0")).join("")}`;
  },
};

/** The red, green and blue of `#rrggbb`. */
export const channels = (colour) => [1, 3, 5].map((start) => parseInt(colour.slice(start, start + 2), 16));
