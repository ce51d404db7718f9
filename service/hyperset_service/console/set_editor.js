// Editing and formatting the members of a set.

import { createNote, h, isKeyboardClick, setChildrenKeepingFocus } from "./dom.js";
import { capitalize, formatCount } from "./format.js";
import { createIdPicker } from "./id_picker.js";

export const SIDES = ["left", "right"];
const MAX_LISTED_UNKNOWN_IDS = 10;

/** Return the name of `side` in the training data of `model`, or `side` itself. */
export const getSideName = (model, side) => model.settings.sides?.[SIDES.indexOf(side)] || side;
export const getSetTitle = (model, side) => `${capitalize(getSideName(model, side))} set`;

/** Return `ids` for a table cell, truncated to `maxCount` since a set may have hundreds of members. */
export function formatMembers(ids, maxCount = 5) {
  if (ids.length <= maxCount + 1) return ids.join(" | ");
  return `${ids.slice(0, maxCount).join(" | ")} and ${formatCount(ids.length - maxCount)} more`;
}

/**
 * Return an id picker with a chip for each member, starting from `initialMembers`.
 * The element has `members`, `setMembers` and `markUnknown`. `setMembers` calls `onChange`.
 */
export function createSetEditor(label, pickerOptions, initialMembers, onChange) {
  const chipList = h("ul", { class: "chips" });
  const idPicker = createIdPicker(label, pickerOptions, (ids) => editor.setMembers([...editor.members, ...ids]));
  const editor = Object.assign(h("div", {}, idPicker, chipList), {
    members: [...new Set(initialMembers)],
    setMembers(members, event) {
      editor.members = [...new Set(members)];
      if (isKeyboardClick(event)) idPicker.input.focus();
      editor.markUnknown([]);
      onChange();
    },
    markUnknown(unknownIds) {
      const createChip = (id) => h("li", {}, h("button", {
        type: "button", "aria-label": `Remove ${id}`, class: unknownIds.includes(id) && "unknown",
        onclick: (event) => editor.setMembers(editor.members.filter((member) => member !== id), event),
      }, `${id} ×`));
      const clearButton = h("li", {},
        h("button", { type: "button", class: "quiet", onclick: (event) => editor.setMembers([], event) }, "Clear"));
      setChildrenKeepingFocus(chipList, editor.members.map(createChip), editor.members.length > 5 && clearButton);
    },
  });
  editor.markUnknown([]);
  return editor;
}

/** Return a note that lists `ids` as unknown to `model`, or false if `ids` is empty. */
export function createUnknownIdsNote(model, ids) {
  const listedIds = ids.slice(0, MAX_LISTED_UNKNOWN_IDS);
  const omittedCount = ids.length - listedIds.length;
  const overflowText = omittedCount > 0 ? ` and ${omittedCount} more` : "";
  const usesIdText = model.settings.described_by?.some((source) => source !== "features");
  return ids.length > 0 && createNote(
    h("strong", {}, `Not seen in training: ${listedIds.join(", ")}${overflowText}. `),
    usesIdText
      ? "The model can judge such a member only by how its id reads. "
      : "The model has learned nothing about such a member. ",
    "Check the spelling and the side, or add pairs that hold it and train again.");
}
