// The rank view: ranks the user's candidates, or the training sets, against one set.

import { createCurlButton, queryModel } from "./api.js";
import {
  createAsyncRenderer,
  createCard,
  createExpandableList,
  createField,
  createNote,
  createSelect,
  createTable,
  h,
  setChildren,
} from "./dom.js";
import { formatPercent } from "./format.js";
import { resolveIds, splitIds } from "./ids.js";
import { formatRoute, pushRoute } from "./routing.js";
import { SIDES, createSetEditor, createUnknownIdsNote, formatMembers, getSetTitle, getSideName } from "./set_editor.js";

const DEFAULT_MATCH_COUNT = 20;

/** Return `probability` as a percentage. Among thousands of sets, even the highest may be below 0.1%. */
function formatProbability(probability) {
  if (probability >= 0.01) return formatPercent(probability);
  if (probability >= 0.00001) return formatPercent(probability, 3);
  return "<0.001%";
}

/** Return the card for the rank `response`. `unknownCandidateIds` are the candidates' members that `model` lacks. */
function renderMatches(model, side, otherSide, query, response, unknownCandidateIds) {
  const createRow = ({ nodes, probability, score, basis }, index) => [
    index + 1,
    [h("a", { href: formatRoute("match", model.name, { [side]: query[side], [otherSide]: nodes }) },
      formatMembers(nodes)),
      basis && h("small", {}, "by description"), score === null && h("small", {}, "nothing to go on")],
    probability === null ? "" : formatProbability(probability),
    score?.toFixed(3),
  ];
  let caption = "Of the sets that training saw. "
    + "The chance is that of being the real partner, which may be none of them. ";
  if (model.format === 1) {
    caption = "This version gives no chance. Train again to get one. ";
  } else if (query.candidates) {
    caption = "The chance is that of being the real partner, if one of your candidates is. ";
  }
  const curlOptions = query.exclude_known ? { keyVariable: "HYPERSET_ADMIN_KEY" } : {};
  return createCard("Best matches",
    createUnknownIdsNote(model, [...response.unknown, ...unknownCandidateIds]),
    response.matches.length ? [
      createNote(caption, `The score is for the pair alone, by version ${response.version}. Open a set to see why.`),
      !response.exhaustive
        && createNote("The search was not exhaustive: a shortlist was scored, so a more probable set may exist."),
      createExpandableList(response.matches, 50, (matches) =>
        createTable("Best matches", ["#", `${getSideName(model, otherSide)} set`, "chance", "score"],
          matches.map(createRow))),
    ] : createNote("There is no set to rank. Add a member that the box offers, or other candidates."),
    createCurlButton("rank/bipartite", { model: model.name, ...query }, curlOptions));
}

/** Return the view for the set matcher `model`, initialized from the route's `params`. */
export function createRankView(model, params) {
  const results = h("div", { class: "wrapping" });
  const renderResults = createAsyncRenderer(results);
  const editorContainer = h("div");
  const candidatesInput = h("textarea", { rows: 5, spellcheck: "false", onchange: handleChange },
    params.get("candidates"));
  const excludeKnownCheckbox = h("input",
    { type: "checkbox", checked: params.has("exclude_known"), onchange: handleChange });
  const sideOptions = SIDES.map((side) => [side, getSetTitle(model, side)]);
  const initialSide = params.get("side") ?? (params.has("right") ? "right" : "left");
  const sideSelect = createSelect({ onchange: switchSide }, sideOptions, initialSide);
  let setEditor;

  function switchSide() {
    resetEditor([]);
    handleChange();
  }

  function resetEditor(members) {
    setEditor = createSetEditor(getSetTitle(model, sideSelect.value),
      { model, side: sideSelect.value }, members, handleChange);
    setChildren(editorContainer, setEditor);
  }

  async function loadMatches() {
    const side = sideSelect.value;
    const { members } = setEditor;
    if (!members.length) return createCard("Pick a set", createNote("See which sets of the other side suit it best."));
    const otherSide = SIDES.find((name) => name !== side);
    const candidateSets = candidatesInput.value.split("\n").map(splitIds).filter((ids) => ids.length);
    const { getCanonicalId, unknownIds } = await resolveIds(model, otherSide, candidateSets.flat());
    const query = { [side]: members, k: candidateSets.length || DEFAULT_MATCH_COUNT };
    if (candidateSets.length) query.candidates = candidateSets.map((ids) => ids.map(getCanonicalId));
    if (excludeKnownCheckbox.checked) query.exclude_known = true;
    const response = await queryModel(model, "rank/bipartite", query);
    if (members === setEditor.members) setEditor.markUnknown(response.unknown);
    return renderMatches(model, side, otherSide, query, response, unknownIds);
  }

  function handleChange() {
    pushRoute("rank", model.name, {
      side: sideSelect.value,
      [sideSelect.value]: setEditor.members,
      candidates: candidatesInput.value.trim(),
      exclude_known: excludeKnownCheckbox.checked,
    });
    renderResults(loadMatches);
  }

  resetEditor(params.getAll(sideSelect.value));
  renderResults(loadMatches);
  return [
    h("div", { class: "cards" },
      h("section", { class: "card" }, createField("You have the", sideSelect), editorContainer),
      h("section", { class: "card" }, createField("Candidates", candidatesInput),
        createNote("One set a line, with | between members. Leave it empty to rank the sets that training saw."),
        h("label", { class: "check" }, excludeKnownCheckbox, "Leave out its partners in training"),
        h("button", { onclick: handleChange }, "Rank"))),
    results,
  ];
}
