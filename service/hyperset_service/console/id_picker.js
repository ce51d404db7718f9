// An ARIA combobox that autocompletes the model's node ids.

import { h, setChildren } from "./dom.js";
import { formatQuantity } from "./format.js";
import { MAX_ID_LENGTH, findMatchingId, resolveIds, searchNodes, splitIds } from "./ids.js";

const DEBOUNCE_MS = 120;
let pickerCount = 0;

/**
 * Return a combobox named `label` for the ids on `side` of `model`. Its `input` property is the text box.
 * `onSelect` receives an array of ids. With `allowMultiple`, a typed or pasted list is added at once.
 */
export function createIdPicker(label, { model, side, allowMultiple = true }, onSelect) {
  const id = `picker-${++pickerCount}`;
  let options = [];
  let activeIndex = -1;
  let latestSearchId = 0;
  let isSearchPending = false;
  const listbox = h("ul", { id, role: "listbox", "aria-label": `${label}: matches` });
  const errorElement = h("p", { class: "problem", role: "alert", hidden: true });
  const input = h("input", {
    role: "combobox", "aria-autocomplete": "list", "aria-controls": id,
    autocomplete: "off", autocapitalize: "off", spellcheck: "false",
    placeholder: allowMultiple ? "Type part of an id, or paste a list" : "Type part of an id",
    oninput: startSearch, onclick: startSearch, onkeydown: handleKeyDown, onblur: closeListbox, onpaste: handlePaste,
  });

  function showOptions(newOptions, highlightedIndex) {
    options = newOptions;
    activeIndex = highlightedIndex;
    const createOption = ({ title, isCustom }, index) => h("li", {
      id: `${id}-${index}`, role: "option", "aria-selected": String(index === activeIndex), class: isCustom && "own",
      onmousedown: (event) => {
        event.preventDefault();
        selectOption(() => [options, index]);
      },
    }, title);
    setChildren(listbox, options.map(createOption)).hidden = !options.length;
    input.setAttribute("aria-expanded", options.length > 0);
    input.setAttribute("aria-activedescendant", activeIndex < 0 ? "" : `${id}-${activeIndex}`);
  }

  function closeListbox() {
    latestSearchId++;
    isSearchPending = false;
    showOptions([], -1);
  }

  function showError(error) {
    errorElement.hidden = !error;
    errorElement.textContent = error?.message ?? "";
  }

  /** Return `[options, index]` for `text`. Enter selects `index`, which is -1 if no id contains `text`. */
  async function findOptions(text) {
    const typedIds = splitIds(text);
    const { nodes = [], similar = [] } = text.length > MAX_ID_LENGTH ? {} : await searchNodes(model, side, text);
    const matchedIds = [...nodes, ...similar].map((entry) => entry.node);
    const exactId = findMatchingId(text, matchedIds);
    if (allowMultiple && !exactId && typedIds.length && text.includes("|")) {
      async function getIds() {
        const { getCanonicalId } = await resolveIds(model, side, typedIds);
        return typedIds.map(getCanonicalId);
      }
      return [[{ title: `Add ${formatQuantity(typedIds.length, "id")}`, isCustom: true, getIds }], 0];
    }
    const newOptions = matchedIds.map((name) => ({ title: name, getIds: () => [name] }));
    if (text && !matchedIds.includes(text.normalize())) {
      const prefix = nodes.length ? "" : "No id holds this. ";
      newOptions.push({ title: `${prefix}Use “${text}” as typed`, isCustom: true, getIds: () => [text.normalize()] });
    }
    if (exactId) return [newOptions, matchedIds.indexOf(exactId)];
    return [newOptions, nodes.length && text ? 0 : -1];
  }

  async function startSearch() {
    closeListbox();
    const searchId = latestSearchId;
    isSearchPending = true;
    await new Promise((resolve) => setTimeout(resolve, DEBOUNCE_MS));
    if (searchId !== latestSearchId) return;
    let searchResult = [[], -1];
    let searchError;
    try {
      searchResult = await findOptions(input.value.trim());
    } catch (error) {
      searchError = error;
    }
    if (searchId !== latestSearchId) return;
    isSearchPending = false;
    showError(searchError);
    showOptions(...searchResult);
  }

  /**
   * Select from the `[options, index]` that `getOptions` returns for the typed text.
   * The input is cleared immediately for the next id, and restored if nothing is selected.
   */
  async function selectOption(getOptions) {
    const text = input.value.trim();
    const pendingOptions = getOptions(text);
    input.value = "";
    closeListbox();
    try {
      const [newOptions, index] = await pendingOptions;
      showError();
      if (newOptions[index]) return onSelect(await newOptions[index].getIds());
      if (!input.value) showOptions(newOptions, index);
    } catch (error) {
      showError(error);
    }
    input.value ||= text;
  }

  /** Move the highlight by `step`, cycling through the options and -1, which highlights none. */
  function moveHighlight(step) {
    const positionCount = options.length + 1;
    const position = (activeIndex + 1 + step + positionCount) % positionCount;
    showOptions(options, position - 1);
  }

  function handleKeyDown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (step && !options.length) startSearch();
    else if (step) moveHighlight(step);
    else if (event.key === "Enter" && isSearchPending) selectOption(findOptions); // skips the debounce delay
    else if (event.key === "Enter" && activeIndex >= 0) selectOption(() => [options, activeIndex]);
    else if (event.key === "Enter") startSearch();
    else if (event.key === "Escape") closeListbox();
    else return;
    event.preventDefault();
  }

  /** Replace pasted tabs and line breaks with pipes, since a single-line input would merge spreadsheet cells. */
  function handlePaste(event) {
    const text = event.clipboardData.getData("text").trim();
    if (!allowMultiple || !/[\t\r\n]/.test(text)) return;
    event.preventDefault();
    input.setRangeText(text.replace(/[\t\r\n]+/g, "|"), input.selectionStart, input.selectionEnd, "end");
    startSearch();
  }

  closeListbox();
  const container = h("div", { class: "picker" }, h("label", {}, label, input), listbox, errorElement);
  return Object.assign(container, { input });
}
