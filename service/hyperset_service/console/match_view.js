// The match view: two sets, their score and the explanation.

import { createCurlButton, queryModel } from "./api.js";
import { createAttentionCard } from "./attention.js";
import { createAsyncRenderer, createCard, createEffectChart, createNote, h } from "./dom.js";
import { formatPercent } from "./format.js";
import { searchNodes } from "./ids.js";
import { pushRoute } from "./routing.js";
import { SIDES, createSetEditor, createUnknownIdsNote, getSetTitle, getSideName } from "./set_editor.js";

/** Return the cards for `response`, which `model` returned for the explain request `query`. */
function renderExplanation(model, response, query) {
  const unknownIds = [...response.unknown_left, ...response.unknown_right];
  const { score } = response;
  const scoreCard = createCard("Score",
    h("p", { class: "score", role: "status" }, score === null ? "None" : score.toFixed(3)),
    createNote(score === null
      ? "The model knows no node of one side. Add one that the box offers."
      : `The chance that this pair is real, at even odds, by version\u00a0${response.version}.`),
    response.basis && createNote("One side has no known member, so the score rests on their descriptions."),
    response.in_training
      && createNote("The model learned from this very pair, so the score is no check of it. The audit is."),
    createUnknownIdsNote(model, unknownIds),
    createCurlButton("explain/bipartite", { model: model.name, ...query }));
  if (score === null) return scoreCard;

  const measuredEffects = response.effects.filter((entry) => entry.log_odds !== null);
  const renderMemberLabel = ({ node, side }) =>
    [node, h("small", {}, getSideName(model, side), response[`unknown_${side}`].includes(node) && ", unknown")];
  return [
    scoreCard,
    createCard("Each member's effect",
      createNote("How much it adds to the log-odds, against the pair without it. +0.7 doubles the odds. ",
        measuredEffects.length < response.effects.length
          && "A member that the score cannot do without is not listed."),
      createEffectChart(measuredEffects.map((entry) => [renderMemberLabel(entry), entry.log_odds]))),
    createAttentionCard(model, response.attention, response.effects.length - unknownIds.length),
  ];
}

/** Return the view for the set matcher `model`, initialized from the route's `params`. */
export function createMatchView(model, params) {
  const results = h("div", { class: "cards" });
  const renderResults = createAsyncRenderer(results);
  const panels = Object.fromEntries(SIDES.map((side) => {
    const suggestionContainer = h("div");
    const editor = createSetEditor(getSetTitle(model, side), { model, side }, params.getAll(side), handleChange);
    return [side, { editor, suggestionContainer, renderSuggestions: createAsyncRenderer(suggestionContainer) }];
  }));

  function getNonEmptySets() {
    const entries = SIDES.map((side) => [side, panels[side].editor.members]);
    return Object.fromEntries(entries.filter(([, members]) => members.length));
  }

  async function loadSuggestions(side) {
    if (!Object.keys(getNonEmptySets()).length) return null;
    const { editor } = panels[side];
    const query = { ...getNonEmptySets(), side, k: 6 };
    const { members } = editor;
    const response = await queryModel(model, "suggest/bipartite", query);
    if (members === editor.members) editor.markUnknown(response[`unknown_${side}`]);
    const createSuggestionButton = ({ node, score }) => h("li", {}, h("button", {
      class: "suggestion", "aria-label": `Add ${node}`,
      onclick: (event) => editor.setMembers([...editor.members, node], event),
    }, `+ ${node}`, model.format > 1 && h("small", {}, formatPercent(score, 0))));
    return response.suggestions.length > 0 && [
      h("h4", {}, "Suggestions"), h("ul", { class: "chips" }, response.suggestions.map(createSuggestionButton)),
      createCurlButton("suggest/bipartite", { model: model.name, ...query }),
    ];
  }

  /** Fill each empty side from the most frequent left node and its suggestions. `event` is the button's click. */
  async function showExample(event) {
    const [{ node }] = (await searchNodes(model, "left", "", 1)).nodes;
    async function fetchSuggestedIds(side, k) {
      const response = await queryModel(model, "suggest/bipartite", { left: [node], side, k });
      return response.suggestions.map((entry) => entry.node);
    }
    const exampleSets = {
      left: [node, ...await fetchSuggestedIds("left", 2)],
      right: await fetchSuggestedIds("right", 3),
    };
    const { left, right } = { ...exampleSets, ...getNonEmptySets() };
    panels.right.editor.members = right;
    panels.left.editor.setMembers(left, event);
  }

  async function loadExplanation() {
    const query = getNonEmptySets();
    if (query.left && query.right) {
      const response = await queryModel(model, "explain/bipartite", query);
      return renderExplanation(model, response, query);
    }
    return createCard("Pick two sets",
      createNote("Add at least one member to each side, to see how well they go together."),
      h("button", { onclick: (event) => renderResults(() => showExample(event)) }, "Try an example"));
  }

  function refreshResults() {
    for (const side of SIDES) panels[side].renderSuggestions(() => loadSuggestions(side));
    renderResults(loadExplanation);
  }

  function handleChange() {
    pushRoute("match", model.name, getNonEmptySets());
    refreshResults();
  }

  refreshResults();
  const createPanelCard = ({ editor, suggestionContainer }) =>
    h("section", { class: "card" }, editor, suggestionContainer);
  return [h("div", { class: "cards" }, Object.values(panels).map(createPanelCard)), results];
}
