// The form for a new node, built from the model's feature columns and edge types.

import { createField, createNote, createSelect, h, setChildren } from "./dom.js";
import { createIdPicker } from "./id_picker.js";
import { splitIds } from "./ids.js";
import { createSetEditor } from "./set_editor.js";

const DIRECTIONS = [["out", "from the new node"], ["in", "to the new node"]];

/** Parse `text` as the vector feature `name`: a list of numbers, or the API's JSON for a sparse vector. */
function parseVector(name, text) {
  const numbers = text.replace(/^\[|\]$/g, "").split(/[\s,;]+/).filter(Boolean).map(Number);
  if (numbers.every(Number.isFinite)) return numbers;
  try {
    return JSON.parse(text);
  } catch {
    throw new Error(`${name}: Give numbers, with commas or spaces between them.`);
  }
}

/**
 * Return `{ name, columnType, control, parseValue }` for each feature, filled from `initialValues`.
 * `parseValue` converts the control's text to a request value. The server parses numbers and dates.
 */
function createFeatureInputs({ kinds, modalities }, initialValues) {
  const scalarNames = new Set(kinds.map(([name]) => name));
  const scalarInputs = kinds.map(([name, columnType]) => ({
    name, columnType, parseValue: (text) => text,
    control: columnType === "text"
      ? h("textarea", { rows: 2 })
      : h("input", { type: columnType === "date" ? "date" : "text" }),
  }));
  const vectorModalities = modalities.filter(({ name }) => !scalarNames.has(name) && !name.startsWith(" "));
  const vectorInputs = vectorModalities.map(({ name, dim }) => ({
    name, columnType: `${dim} numbers`, parseValue: (text) => parseVector(name, text),
    control: h("textarea", { rows: 2 }),
  }));
  const featureInputs = [...scalarInputs, ...vectorInputs];
  for (const { name, control } of featureInputs) {
    const value = Object.hasOwn(initialValues, name) ? initialValues[name] ?? "" : "";
    control.value = typeof value === "object" ? JSON.stringify(value) : value;
  }
  return featureInputs;
}

/** Return an id picker with a row for each link, from `initialLinks`, and the edge properties that `model` supports. */
function createLinkEditor(model, initialLinks) {
  const { edge_types = {}, directed } = model.settings;
  const types = Object.keys(edge_types);
  const list = h("ul", { class: "links" });
  let rows = [];
  function addLink({ id, type, weight, direction }) {
    const getAriaLabel = (property) => ({ "aria-label": `${property} of the link with ${id}` });
    const controls = {
      type: types.some(Boolean)
        && createSelect(getAriaLabel("Type"), types.map((name) => [name, name || "no type"]), type),
      direction: directed && createSelect(getAriaLabel("Direction"), DIRECTIONS, direction),
      weight: model.format > 1 && h("input", {
        ...getAriaLabel("Weight"), type: "number", min: 0, step: "any", placeholder: "weight 1", value: weight,
      }),
    };
    function removeLink() {
      rows = rows.filter((other) => other !== row);
      setChildren(list, rows);
      idPicker.input.focus();
    }
    function readLink() {
      const link = {};
      for (const [name, control] of Object.entries(controls)) {
        if (control?.value) link[name] = control.value;
      }
      if (link.weight) link.weight = Number(link.weight);
      return Object.keys(link).length ? { id, ...link } : id;
    }
    const removeButton = h("button", { type: "button", "aria-label": `Remove ${id}`, onclick: removeLink }, `${id} ×`);
    const row = Object.assign(h("li", {}, removeButton, Object.values(controls)), { readLink });
    rows.push(row);
    list.append(row);
  }
  const idPicker = createIdPicker("Linked to", { model }, (ids) => ids.forEach((id) => addLink({ id })));
  for (const link of initialLinks) addLink(typeof link === "object" ? link : { id: link });
  return Object.assign(h("div", {}, idPicker, list), { readLinks: () => rows.map((row) => row.readLink()) });
}

/** Return a form filled from `node`. `onSubmit` receives a function that returns the node, or throws if it is invalid. */
export function createNodeForm(model, node, onSubmit) {
  const features = createFeatureInputs(model.settings, node.features ?? {});
  const linkEditor = createLinkEditor(model, node.neighbors ?? []);
  const initialHyperedges = node.hyperedges ?? [];
  const hyperedgeIds = initialHyperedges.filter((entry) => !entry.nodes);
  const hyperedgeIdsInput = h("input", { placeholder: "Their ids, with | between", value: hyperedgeIds.join("|") });
  const initialMembers = initialHyperedges.find((entry) => entry.nodes)?.nodes ?? [];
  const newHyperedgeEditor = createSetEditor("In a new hyperedge with", { model }, initialMembers, () => {});

  function readNode() {
    const filledInputs = features.filter(({ control }) => control.value.trim());
    const featureEntries = filledInputs.map(({ name, control, parseValue }) => [name, parseValue(control.value.trim())]);
    const neighbors = linkEditor.readLinks();
    const hyperedges = splitIds(hyperedgeIdsInput.value);
    if (newHyperedgeEditor.members.length) hyperedges.push({ nodes: newHyperedgeEditor.members });

    const newNode = {};
    if (featureEntries.length) newNode.features = Object.fromEntries(featureEntries);
    if (neighbors.length) newNode.neighbors = neighbors;
    if (hyperedges.length) newNode.hyperedges = hyperedges;
    if (!Object.keys(newNode).length) throw new Error("Give at least one feature or link.");
    return newNode;
  }

  function handleSubmit(event) {
    event.preventDefault();
    onSubmit(readNode);
  }

  const { edges = 1, hyperedges = 1 } = model.settings.hops ? model.counts ?? {} : { edges: 0, hyperedges: 0 };
  return h("form", { onsubmit: handleSubmit },
    createNote("Leave empty what you do not know. Nothing is stored."),
    h("div", { class: "fields" },
      features.map(({ name, columnType, control }) => createField([name, h("small", {}, columnType)], control))),
    edges > 0 && linkEditor,
    hyperedges > 0 && h("div", { class: "cards" },
      createField("In the hyperedges", hyperedgeIdsInput), newHyperedgeEditor),
    h("button", {}, "Classify"));
}
