// The node classification view: a stored or new node, its class and the explanation.

import { createCurlButton, promptForKey, queryModel } from "./api.js";
import {
  MIN_VISIBLE_EFFECT,
  createAsyncRenderer,
  createBarChart,
  createCard,
  createEffectChart,
  createExpandableList,
  createNote,
  h,
  isKeyboardClick,
} from "./dom.js";
import { capitalize, formatLabel, formatValue } from "./format.js";
import { createHyperedgesCard } from "./hyperedges.js";
import { createIdPicker } from "./id_picker.js";
import { searchNodes } from "./ids.js";
import { createNodeForm } from "./node_form.js";
import { formatRoute, pushRoute } from "./routing.js";

const INITIAL_CLASS_COUNT = 8;
const PREDICTION_NOUNS = { label: "class", labels: "labels", value: "value" }; // by response field

/** Return the cards for `response`, which `model` returned for the explain request `query`. */
function renderExplanation(model, response, query) {
  const { features, neighbors, similar, hyperedges } = response;
  const predictionField = Object.keys(PREDICTION_NOUNS).find((field) => field in response);
  const prediction = response[predictionField];
  const noun = PREDICTION_NOUNS[predictionField];
  const title = response.id ?? "the new node";
  const unknownIds = [...response.unknown_neighbors ?? [], ...response.unknown_hyperedges ?? []];
  const curlOptions = model.isAdmin && query.node.id ? { keyVariable: "HYPERSET_ADMIN_KEY" } : {};
  const footer = [
    unknownIds.length > 0 && createNote(`Left out, as training never saw them: ${unknownIds.join(", ")}.`),
    response.unseen_categories?.length > 0
      && createNote(`Categories that training never saw, in: ${response.unseen_categories.join(", ")}.`),
    response.out_of_range?.length > 0
      && createNote(`Values far outside training's range, in: ${response.out_of_range.join(", ")}.`),
    createCurlButton("explain/nodes", { model: model.name, ...query }, curlOptions),
  ];
  if (prediction === null) return createCard(`No ${noun} for ${title}`, createNote(response.reason), footer);

  const createNodeLink = (id) => h("a", { href: formatRoute("classify", model.name, { id }) }, id);
  const createClassBadge = (entry) => entry.label !== null && h("span", { class: "badge" }, entry.label);
  const renderFeature = ({ name, word }) => (word === null ? name : [`“${word}”`, h("small", {}, `in ${name}`)]);
  const renderNeighbor = (entry) => [
    entry.kind === "node" ? createNodeLink(entry.id) : [entry.id ?? "unnamed", h("small", {}, "hyperedge")],
    createClassBadge(entry),
  ];

  /** Return a captioned chart of `entries`, labeled by `renderLabel`. `inputType` is the caption's noun for an entry. */
  function renderEffects(entries, renderLabel, inputType, extraCaption) {
    // A regression model has no log-odds, nor has a model of release 0.1.0.
    const hasLogOdds = entries.every((entry) => entry.log_odds !== null);
    const rows = entries
      .map((entry) => [renderLabel(entry), hasLogOdds ? entry.log_odds : entry.effect])
      .filter(([, value]) => Math.abs(value) >= MIN_VISIBLE_EFFECT);
    if (!rows.length) return createNote(`No one ${inputType} changes the answer.`);
    const unit = hasLogOdds ? "log-odds" : "probability";
    const explainedOutput = response.explained_label === null ? "value" : `${unit} of ${response.explained_label}`;
    const caption = `The strongest, and what each adds to the ${explainedOutput}, `
      + `against the node without that ${inputType}. `;
    return [createNote(caption, hasLogOdds && "+0.7 doubles the odds. ", extraCaption), createEffectChart(rows)];
  }

  const promptForAdminKey = () => promptForKey("HYPERSET_ADMIN_KEY", false).then(() => location.reload(), () => {});
  // A model of release 0.1.0 treats similar nodes as links.
  const neighborType = model.format > 1 || model.counts.edges || model.counts.hyperedges ? "link" : "similar node";
  const sortedProbabilities = Object.entries(response.probabilities ?? {}).sort((a, b) => b[1] - a[1]);
  return [
    createCard(`${capitalize(noun)} of ${title}`,
      h("p", { class: "score", role: "status" }, formatLabel(prediction)), createNote(`By version ${response.version}.`),
      response.interval
        ? createNote(`90% prediction interval: ${response.interval.map(formatValue).join(" to ")}.`)
        : createExpandableList(sortedProbabilities, INITIAL_CLASS_COUNT, (rows) => createBarChart(rows)),
      footer),
    query.node.id && !model.isAdmin && createCard("The explanation needs the admin key",
      createNote("A stored node's features and links are training data. "
        + "If the server has no keys, open the link that it printed at startup."),
      h("button", { onclick: promptForAdminKey }, "Enter the admin key")),
    features.length > 0 && createCard("Features that mattered",
      renderEffects(features, renderFeature, "feature", "A number is set against a usual one.")),
    neighbors.length > 0 && createCard(`${capitalize(neighborType)}s that mattered`,
      renderEffects(neighbors, renderNeighbor, neighborType, "Beside each is its predicted class, or its members'.")),
    similar.length > 0 && createCard("Similar nodes",
      createNote("The stored nodes most like it, with their predicted classes. These are not links."),
      h("ul", { class: "members" },
        similar.map((entry) => h("li", {}, createNodeLink(entry.id), createClassBadge(entry))))),
    hyperedges.length > 0 && createHyperedgesCard(title, hyperedges, createNodeLink),
  ];
}

/** Return the new node that the route's `params` contain as JSON, or null. */
function parseNodeParam(params) {
  try {
    return JSON.parse(params.get("node"));
  } catch {
    throw new Error("The node in this address is cut short. Copy the whole link again.");
  }
}

/** Return the view for the classifier `model`, initialized from the route's `params`. */
export function createNodeView(model, params) {
  const results = h("div", { class: "cards" });
  const renderResults = createAsyncRenderer(results);
  const idPicker = createIdPicker("Stored node", { model, allowMultiple: false }, ([id]) => showNode(() => ({ id })));
  const initialNode = params.has("id") ? { id: params.get("id") } : parseNodeParam(params);

  async function loadExplanation(node) {
    const response = await queryModel(model, "explain/nodes", { node });
    return renderExplanation(model, response, { node });
  }

  function showNode(getNode) {
    renderResults(async () => {
      const node = await getNode();
      pushRoute("classify", model.name, node.id ? node : { node: JSON.stringify(node) });
      return loadExplanation(node);
    });
  }

  function showExample(event) {
    if (isKeyboardClick(event)) idPicker.input.focus();
    showNode(async () => {
      const { nodes } = await searchNodes(model, undefined, "", 1);
      return { id: nodes[0].node };
    });
  }

  renderResults(() => {
    if (initialNode) return loadExplanation(initialNode);
    return createCard("Pick a node",
      createNote("See its class, and the features and links behind it."),
      h("button", { onclick: showExample }, "Try an example"));
  });
  return [
    h("section", { class: "card" }, idPicker,
      h("details", { open: params.has("node") },
        h("summary", {}, "Or describe a new node"),
        createNodeForm(model, initialNode ?? {}, showNode))),
    results,
  ];
}
