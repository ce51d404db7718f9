// A pair's cross-attention, as two heat maps.

import { createCard, createNote, createScrollContainer, h } from "./dom.js";
import { capitalize, formatPercent } from "./format.js";
import { getSideName } from "./set_editor.js";

const MAX_AXIS_LENGTH = 40; // rows or columns
const MIN_WEIGHT_RANGE = 0.005; // a smaller range is noise, which shading would exaggerate

/** Return a titled table of `allWeights`, which is [rowIds, columnIds], truncated to `MAX_AXIS_LENGTH`. */
function createHeatMap(title, rowIds, columnIds, allWeights) {
  const weights = allWeights.slice(0, MAX_AXIS_LENGTH).map((row) => row.slice(0, MAX_AXIS_LENGTH));
  const nonzeroWeights = weights.flat().filter(Boolean);
  const minWeight = Math.min(...nonzeroWeights);
  const maxWeight = Math.max(...nonzeroWeights);
  const isUniform = !(maxWeight - minWeight >= MIN_WEIGHT_RANGE);

  function getCellColor(weight) {
    const extraOpacity = isUniform ? 0 : (0.67 * (weight - minWeight)) / (maxWeight - minWeight);
    return `rgb(59 130 246 / ${0.08 + extraOpacity})`;
  }

  function createCell(weight) {
    if (!weight) return h("td", {}, "–");
    return h("td", { style: { background: getCellColor(weight) } }, formatPercent(weight));
  }

  const headerCells = columnIds.slice(0, MAX_AXIS_LENGTH).map((id) => h("th", { scope: "col" }, id));
  const bodyRows = weights.map((row, rowIndex) =>
    h("tr", {}, h("th", { scope: "row" }, rowIds[rowIndex]), row.map(createCell)));
  return [
    h("h4", {}, title),
    nonzeroWeights.length > 0 && createNote(isUniform
      ? "No member stands out."
      : `From ${formatPercent(minWeight)}, the palest, to ${formatPercent(maxWeight)}.`),
    createScrollContainer(title, h("table", { class: "heat" },
      h("thead", {}, h("tr", {}, h("td"), headerCells)),
      h("tbody", {}, bodyRows))),
  ];
}

/** Return the card for `attention`. `knownMemberCount` is the number of the pair's members that `model` knows. */
export function createAttentionCard(model, attention, knownMemberCount) {
  if (!attention) {
    return createCard("Cross-attention",
      createNote("There is none: the model has no attention layer, or one side has no known member."));
  }
  const { left, right, left_to_right, right_to_left } = attention;
  const leftName = getSideName(model, "left");
  const rightName = getSideName(model, "right");
  const visibleMemberCount = Math.min(left.length, MAX_AXIS_LENGTH) + Math.min(right.length, MAX_AXIS_LENGTH);
  const hasMaskedPairs = left_to_right.flat().includes(0) && model.architecture !== "paper";
  const hasUnassignedWeight = left_to_right.some((row) => row.reduce((sum, weight) => sum + weight) < 0.995);
  return createCard("Cross-attention",
    createNote("How each row's member shared its attention among the other side. ",
      "The effects say what changed the answer. ",
      hasMaskedPairs && "A dash means that the two were never together in training. ",
      hasUnassignedWeight && "What a row lacks of 100% went to no member. ",
      visibleMemberCount < knownMemberCount
        && `The tables hold ${visibleMemberCount} of the ${knownMemberCount} known members.`),
    createHeatMap(`${capitalize(leftName)} to ${rightName}`, left, right, left_to_right),
    createHeatMap(`${capitalize(rightName)} to ${leftName}`, right, left, right_to_left));
}
