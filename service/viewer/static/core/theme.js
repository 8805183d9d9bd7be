// Light and dark. The style sheet holds the colours; figures read them from here.
import { clamp } from "./dom.js";

export const theme = {
  dark: false,

  apply(dark) {
    this.dark = dark;
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    document.getElementById("theme").textContent = dark ? "Light" : "Dark";
    const style = getComputedStyle(document.documentElement);
    for (const name of ["surface", "ink", "muted", "line", "faint", "keep", "train", "validation", "test", "signal"]) {
      this[name] = style.getPropertyValue(`--${name}`).trim();
    }
    this.font = style.fontFamily;
    this.palette = style.getPropertyValue("--palette").trim().split(/\s+/);
    this.ramp = style.getPropertyValue("--ramp").trim().split(/\s+/);
  },

  /** The colour of the `index`th class or run. */
  colour(index) {
    return this.palette[index % this.palette.length];
  },

  /** The colour at `share` of the way along the ramp, in 32 grades. */
  graded(share) {
    const place = (Math.round(clamp(share, 0, 1) * 31) / 31) * (this.ramp.length - 1);
    const [low, high] = [this.ramp[Math.floor(place)], this.ramp[Math.ceil(place)]];
    const channel = (colour, start) => parseInt(colour.slice(start, start + 2), 16);
    const mixed = [1, 3, 5].map((start) => channel(low, start) + (place % 1) * (channel(high, start) - channel(low, start)));
    return `rgb(${mixed.map(Math.round)})`;
  },
};
