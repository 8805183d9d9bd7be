// Small questions about numbers and lists. An answer's missing number is null.

export const known = (value) => value !== null && value !== undefined;
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
export const indices = (count) => new Int32Array(count).map((_, index) => index);
export const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/** The index of the value that is closest to `wanted`. */
export function nearest(values, wanted) {
  const off = (index) => Math.abs(values[index] - wanted);
  return values.reduce((best, _, index) => (off(index) < off(best) ? index : best), 0);
}

export function extent(values) {
  let low = Infinity;
  let high = -Infinity;
  for (let index = 0; index < values.length; index++) {
    const value = values[index];
    if (!known(value)) continue;
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return [low, high];
}

/** `members.filter(test)` for whole numbers, at several times the speed. */
export function those(members, test) {
  const kept = new Int32Array(members.length);
  let count = 0;
  for (let place = 0; place < members.length; place++) if (test(members[place])) kept[count++] = members[place];
  return kept.subarray(0, count);
}

/** `offset + scale * value` for each value. */
export function scaled(values, scale, offset) {
  const result = new Float32Array(values.length);
  for (let index = 0; index < values.length; index++) result[index] = offset + scale * values[index];
  return result;
}

/** The mean of `valueFor(member)` over the members that have a value, or null. */
export function meanOf(members, valueFor) {
  let total = 0;
  let counted = 0;
  for (const member of members) {
    const value = valueFor(member);
    if (!known(value)) continue;
    total += value;
    counted++;
  }
  return counted ? total / counted : null;
}

/** A function that computes again only when one of its arguments has changed. */
export function remembering(compute) {
  let last = null;
  return (...given) => {
    if (!last || !areSame(last.given, given)) last = { given, result: compute(...given) };
    return last.result;
  };
}

export function areSame(these, others) {
  return these.length === others.length && these.every((value, index) => value === others[index]);
}
