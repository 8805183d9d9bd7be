// Numbers and names as text.
import { known } from "./values.js";

export const NOTHING = "–";
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const count = (value) => value.toLocaleString("en");
export const plural = (amount, noun, many = `${noun}s`) => `${count(amount)} ${amount === 1 ? noun : many}`;
export const fixed = (value) => (known(value) ? value.toFixed(2).replace("-", "−") : NOTHING);
export const pValue = (value) => (known(value) ? (value < 0.001 ? "< 0.001" : value.toFixed(3)) : NOTHING);
export const percent = (value) => (known(value) ? `${(100 * value).toFixed(Math.abs(value) < 1 ? 1 : 0)}%` : NOTHING);

/** How much worse than the best. Past ten times, a percentage is hard to read. */
export const excess = (share) => (share >= 9 ? `${number(1 + share, 2)} times` : percent(share));

export function number(value, digits = 4) {
  if (!known(value)) return NOTHING;
  const size = Math.abs(value);
  const isExtreme = size && (size < 1e-3 || size >= 1e6);
  const text = isExtreme ? value.toExponential(2) : value.toLocaleString("en", { maximumSignificantDigits: digits });
  return text.replace("-", "−");
}

/** Without its middle, since long names often differ only at their ends. */
export function shortened(text, most) {
  if (text.length <= most) return text;
  return `${text.slice(0, Math.ceil(0.6 * most) - 1)}…${text.slice(-Math.floor(0.4 * most))}`;
}

/** The names cut to about `most` letters, with no two made alike. */
export function toldApart(names, most) {
  const cut = names.map((name) => shortened(name, most));
  return names.map((name, index) => {
    const alike = names.filter((_, other) => cut[other] === cut[index]);
    if (alike.length < 2) return cut[index];
    const differs = name.split("").findIndex((letter, place) => alike.some((other) => other[place] !== letter));
    const start = Math.max(0, differs - 4);
    const around = (text) => `…${text.slice(start, start + most - 2)}${start + most - 2 < text.length ? "…" : ""}`;
    return new Set(alike.map(around)).size === alike.length ? around(name) : name;
  });
}

/** `3, 4, 9 and 12 more`. */
export function few(items, most = 3) {
  return items.slice(0, most).join(", ") + (items.length > most ? ` and ${count(items.length - most)} more` : "");
}
