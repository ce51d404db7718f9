// Number and text formatting.

/** Return `fraction` as a percentage with `digits` decimals. */
export const formatPercent = (fraction, digits = 1) => `${(100 * fraction).toFixed(digits)}%`;

/** Return a regression model's `value`, which has any magnitude, with at least four significant digits. */
export const formatValue = (value) =>
  value.toLocaleString("en", { maximumSignificantDigits: 4, maximumFractionDigits: 0, roundingPriority: "morePrecision" });

/** Return a node's `label`, which is a class, a list of labels or a number, as text. */
export function formatLabel(label) {
  if (Array.isArray(label)) return label.join(", ") || "no label";
  return typeof label === "number" ? formatValue(label) : label;
}

/** Return `count` with thousands separators. */
export const formatCount = (count) => count.toLocaleString("en");

/** Return `count` and `noun`, pluralized unless `count` is 1. */
export const formatQuantity = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Return `text` with its first character in upper case. */
export const capitalize = (text) => text.replace(/^./u, (character) => character.toUpperCase());
