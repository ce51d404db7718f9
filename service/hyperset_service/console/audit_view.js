// The audit view: the training examples with the lowest scores.

import { createCurlButton, promptForKey, queryModel } from "./api.js";
import { createAsyncRenderer, createCard, createNote, createSelect, createTable, h } from "./dom.js";
import { formatCount, formatLabel } from "./format.js";
import { formatRoute, pushRoute } from "./routing.js";
import { SIDES, formatMembers, getSideName } from "./set_editor.js";

const ROW_COUNT_OPTIONS = ["20", "100", "1000"];
// By task, the definition of the score and the title of the prediction column.
const NODE_AUDIT_TEXTS = {
  multiclass: ["the probability of the given label", "likeliest class"],
  multilabel: ["the probability of the least probable presence or absence of a label", "predicted labels"],
  regression: ["the probability of an error at least as large", "predicted value"],
};

/** Return a caption and a table for an audit response of `model`. */
function renderExamples(model, { examples, total, version }) {
  const formatScore = (score) => score?.toFixed(3);
  const createPairRow = ({ id, left, right, score }) => [
    formatScore(score),
    h("a", { href: formatRoute("match", model.name, { left, right }) }, id ?? "open"),
    formatMembers(left),
    formatMembers(right),
  ];
  const createNodeRow = ({ id, label, prediction, score }) => [
    formatScore(score),
    h("a", { href: formatRoute("classify", model.name, { id }) }, id),
    formatLabel(label),
    formatLabel(prediction),
  ];
  const isMatcher = model.kind === "catsetmat";
  const exampleType = isMatcher ? "pairs" : "labels";
  const [nodeScoreDefinition, predictionTitle] = NODE_AUDIT_TEXTS[model.table_schema?.task ?? "multiclass"];
  const scoreDefinition = isMatcher ? "the chance that the pair is real" : nodeScoreDefinition;
  const header = isMatcher
    ? ["score", "pair", ...SIDES.map((side) => getSideName(model, side))]
    : ["score", "node", "its label", predictionTitle];
  return [
    createNote(
      `${formatCount(examples.length)} of the ${formatCount(total)} ${exampleType} that version ${version} learned from. `,
      `The score is ${scoreDefinition}, by a model that did not learn from it. `,
      "A low one may be a mistake in the data."),
    createTable("Least believable", header, examples.map(isMatcher ? createPairRow : createNodeRow)),
  ];
}

/** Return the view for `model`, initialized from the route's `params`. */
export function createAuditView(model, params) {
  const results = h("div", { class: "wrapping" });
  const renderResults = createAsyncRenderer(results);
  const rowCountSelect = createSelect({ onchange: handleChange }, ROW_COUNT_OPTIONS.map((k) => [k, k]), params.get("k"));

  async function loadExamples() {
    const query = { k: Number(rowCountSelect.value) };
    try {
      return [renderExamples(model, await queryModel(model, "audit", query)),
        createCurlButton("audit", { model: model.name, ...query }, { keyVariable: "HYPERSET_ADMIN_KEY" })];
    } catch (error) {
      if (error.status !== 403) throw error;
      const promptForAdminKey = () =>
        promptForKey("HYPERSET_ADMIN_KEY", false).then(() => renderResults(loadExamples), () => {});
      return [createNote(error.message), h("button", { onclick: promptForAdminKey }, "Enter the admin key")];
    }
  }

  function handleChange() {
    pushRoute("audit", model.name, { k: rowCountSelect.value });
    renderResults(loadExamples);
  }

  renderResults(loadExamples);
  return createCard("Least believable first", h("label", { class: "check" }, "Show", rowCountSelect), results);
}
