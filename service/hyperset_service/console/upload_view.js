// The upload view: sends a file, and offers it for download with the predictions added.

import { createCurlButton, quoteShellArgument, sendRequest } from "./api.js";
import { createAsyncRenderer, createCard, createField, createNote, createSelect, h } from "./dom.js";
import { formatQuantity } from "./format.js";
import { SIDES, getSetTitle } from "./set_editor.js";

const MAX_FILE_BYTES = 8 * 2 ** 20;
const UPLOAD_TIMEOUT_SECONDS = 600;
const FILE_EXTENSIONS = ".csv,.tsv,.txt,.jsonl,.ndjson,.json,.xlsx,.parquet,.gz";

const FEATURE_ISSUE_TITLES = {
  unseen_categories: "Categories that training never saw",
  missing_values: "Missing values",
  out_of_range: "Values far outside training's range",
};

/** Return a note for each type of feature issue in `summary`, and one for its unknown ids. */
function createIssueNotes(summary) {
  const notes = Object.entries(FEATURE_ISSUE_TITLES).map(([field, title]) => {
    const entries = Object.entries(summary[field]).map(([name, count]) => `${name} (${formatQuantity(count, "row")})`);
    return entries.length > 0 && createNote(`${title}, in: ${entries.join(", ")}.`);
  });
  const examples = summary.frequent_unknown_ids.map(({ id, column, rows, nearest }) => (
    ` “${id}” in ${column}, ${formatQuantity(rows, "row")}.${nearest ? ` Did you mean “${nearest}”?` : ""}`));
  const unknownIdNote = summary.unknown_ids > 0
    && createNote(`The file has ${formatQuantity(summary.unknown_ids, "unknown id")}, counting repeats.`, examples.join(""));
  return [...notes, unknownIdNote];
}

/** Return the upload form for `model`, and the container for its result. */
export function createUploadView(model) {
  const isMatcher = model.kind === "catsetmat";
  const results = h("div");
  const renderResults = createAsyncRenderer(results);
  const fileInput = h("input", { type: "file", accept: FILE_EXTENSIONS, required: true });
  const roles = isMatcher
    ? SIDES.map((side) => [side, `Column of the ${getSetTitle(model, side).toLowerCase()}`])
    : [["id", "Column of the ids"]];
  const columns = roles.map(([role, title]) => ({ role, title, input: h("input", { placeholder: role }) }));
  const createTextField = (title, name, placeholder) => createField(title, h("input", { name, placeholder }));
  const createSelectField = (title, name, options) => createField(title, createSelect({ name }, options));

  async function scoreFile() {
    const [file] = fileInput.files;
    if (file.size > MAX_FILE_BYTES) {
      const command = isMatcher ? "score" : "classify";
      throw new Error(`The file is over 8 MiB. Send it in parts, or use hyperset ${command}, which has no limit.`);
    }
    const query = new URLSearchParams({ model: model.name, name: file.name });
    for (const [option, value] of new FormData(form)) {
      if (value) query.append(option, value);
    }
    for (const { role, input } of columns) {
      const columnName = input.value.trim();
      if (columnName) query.append("column", `${role}=${columnName}`);
    }
    const bytes = await file.arrayBuffer().catch(() => {
      throw new Error("The file has changed since you chose it. Choose it again.");
    });
    const path = `predict/file?${query}`;
    const { content, headers } = await sendRequest(path, bytes, UPLOAD_TIMEOUT_SECONDS);
    const summary = JSON.parse(headers.get("Hyperset-Summary"));
    const { rows, unanswered, version, missing_features: missingFeatures } = summary;
    const name = `${file.name.replace(/\.\w+(\.gz)?$/i, "")}-scored.${query.get("output")}`;
    return createCard("Done",
      h("p", { role: "status" }, `${formatQuantity(rows, "row")}, by version ${version}. `,
        h("a", { href: URL.createObjectURL(content), download: name }, `Download ${name}`)),
      unanswered > 0 && createNote(`No answer for ${formatQuantity(unanswered, "row")}, with `,
        isMatcher ? "no known member on one side." : "nothing to go on. The column reason says why."),
      missingFeatures.length > 0
        && createNote(`No row has these features, which the model reads: ${missingFeatures.join(", ")}.`),
      ...createIssueNotes(summary),
      createCurlButton(path, null, {
        extraArguments: `--data-binary ${quoteShellArgument(`@${file.name}`)} -o ${quoteShellArgument(name)}`,
      }));
  }

  function handleSubmit(event) {
    event.preventDefault();
    URL.revokeObjectURL(results.querySelector("a")?.href);
    results.replaceChildren(createNote("Scoring…"));
    renderResults(scoreFile);
  }

  const form = h("form", { class: "card", onsubmit: handleSubmit },
    createNote(isMatcher
      ? "A pair a row, with a column for each set. "
      : "A node a row, with an id and the model's columns. ",
      "Your columns are kept, and the answers added. Up to 8 MiB; the server keeps nothing."),
    h("div", { class: "fields" },
      createField("File", fileInput), columns.map(({ title, input }) => createField(title, input)),
      createSelectField("Give it back as", "output",
        [["csv", "CSV"], ["tsv", "TSV"], ["jsonl", "JSON Lines"], ["parquet", "Parquet"]])),
    h("details", {}, h("summary", {}, "How to read it"), h("div", { class: "fields" },
      createTextField("Between a cell's members", "separator", "as found"),
      createTextField("Encoding", "encoding", "utf-8"),
      createTextField("Sheet", "sheet", "as found"),
      !isMatcher && [
        createSelectField("Decimal mark", "decimal", [["", "as found"], [".", "point"], [",", "comma"]]),
        createSelectField("Dates", "date_order", [["", "as found"], ["dmy", "day first"], ["mdy", "month first"]]),
      ])),
    h("button", {}, "Score the file"));
  return [form, results];
}
