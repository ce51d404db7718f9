// Element construction. Strings always become text nodes, so user data cannot inject markup.

import { formatCount, formatPercent } from "./format.js";

const INITIAL_EFFECT_COUNT = 10;
const MIN_EFFECT_SCALE = 0.05;
export const MIN_VISIBLE_EFFECT = 0.0005; // a smaller magnitude rounds to 0.000

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return setChildren(element, children);
}

/** Replace the children of `element` and return it. `children` are flattened, and falsy ones except 0 are skipped. */
export function setChildren(element, ...children) {
  const nodes = children.flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...nodes);
  return element;
}

/**
 * Call `setChildren` and return `element`. If a button or link in it had the focus, its replacement of the same name
 * gets it, so that a response that arrives late does not discard the next key press.
 */
export function setChildrenKeepingFocus(element, ...children) {
  const getName = (control) => control.getAttribute("aria-label") ?? control.textContent;
  const getControls = () => [...element.querySelectorAll("button, a")];
  const focusedControl = getControls().find((control) => control === document.activeElement);
  setChildren(element, children);
  if (focusedControl) {
    getControls().find((control) => getName(control) === getName(focusedControl))?.focus({ preventScroll: true });
  }
  return element;
}

/** Return a `tag` element, by the hyperscript convention. `attributes` named `on...` are event listeners. */
export function h(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

/** Return an SVG `tag` element. `attributes` and `children` are as for `h`. */
export function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export const createField = (label, control) => h("label", { class: "field" }, label, control);
export const createNote = (...children) => h("p", { class: "note" }, children);
export const createCard = (title, ...children) => h("section", { class: "card" }, h("h3", {}, title), children);

/** Return a select element of `options`, which are `[value, title]` pairs, set to `selectedValue`. */
export function createSelect(attributes, options, selectedValue) {
  const createOption = ([value, title]) => h("option", { value, selected: value === selectedValue }, title);
  return h("select", attributes, options.map(createOption));
}

/** Return a focusable scroll container for `child`, with the accessible name `label`. */
export function createScrollContainer(label, child) {
  return h("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": label }, child);
}

/** Return a scrollable table named `label`. `header` has the column titles, and `rows` are arrays of cells. */
export function createTable(label, header, rows) {
  const headerRow = h("tr", {}, header.map((title) => h("th", { scope: "col" }, title)));
  const bodyRows = rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))));
  return createScrollContainer(label, h("table", {}, h("thead", {}, headerRow), h("tbody", {}, bodyRows)));
}

/** Return `render` of the first `initialCount` of `items`, with a button that renders all of them. */
export function createExpandableList(items, initialCount, render) {
  const container = h("div", { class: "first", tabindex: -1 });
  const expand = () => setChildren(container, render(items)).focus({ preventScroll: true });
  const expandButton = items.length > initialCount
    && h("button", { class: "quiet more", onclick: expand }, `Show all ${formatCount(items.length)}`);
  return setChildren(container, render(items.slice(0, initialCount)), expandButton);
}

/**
 * Return a bar chart of `rows`, which are `[label, value]` pairs.
 * Values are fractions, or with `maxMagnitude` signed effects, drawn from the center.
 */
export function createBarChart(rows, maxMagnitude) {
  function createBar([label, value]) {
    let width = Math.abs(value);
    let offset = 0;
    let text = formatPercent(value);
    if (maxMagnitude) {
      width /= 2 * maxMagnitude;
      offset = value < 0 ? 0.5 - width : 0.5;
      const sign = value <= -MIN_VISIBLE_EFFECT ? "−" : "+";
      text = `${sign}${Math.abs(value).toFixed(3)}`;
    }
    const style = { width: formatPercent(width), marginLeft: formatPercent(offset) };
    return h("li", {},
      h("span", {}, label),
      h("span", { class: "track" }, h("span", { class: value < 0 ? "bar against" : "bar", style })),
      h("span", { class: "value" }, text));
  }
  return h("ul", { class: "bars" }, rows.map(createBar));
}

/** Return a bar chart of `rows`, which are `[label, effect]` pairs, by descending magnitude. */
export function createEffectChart(rows) {
  const sortedRows = rows.toSorted((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const largestEffect = sortedRows[0]?.[1] ?? 0;
  const scale = Math.max(MIN_EFFECT_SCALE, Math.abs(largestEffect));
  return createExpandableList(sortedRows, INITIAL_EFFECT_COUNT, (visibleRows) => createBarChart(visibleRows, scale));
}

/**
 * Return a function that awaits `loadContent()` and renders the result, or its error, in `container`.
 * The result of a call is discarded if a later call has started.
 */
export function createAsyncRenderer(container) {
  let latestCallId = 0;
  return async function render(loadContent) {
    const callId = ++latestCallId;
    const createAlert = (error) => h("p", { class: "problem", role: "alert" },
      `${error.message} `, h("button", { onclick: () => render(loadContent) }, "Try again"));
    container.setAttribute("aria-busy", "true");
    const content = await Promise.resolve().then(loadContent).catch(createAlert);
    if (callId === latestCallId) setChildrenKeepingFocus(container, content).removeAttribute("aria-busy");
  };
}

/** Return whether the click `event` came from the keyboard, which needs a new focus once its button is removed. */
export const isKeyboardClick = (event) => event?.detail === 0;
