// The models view: each model with its versions, and the hypergraphs.

import { createCurlButton, fetchJson } from "./api.js";
import { createCard, createNote, createTable, h } from "./dom.js";
import { formatCount, formatPercent } from "./format.js";
import { formatRoute } from "./routing.js";
import { createSetupInstructions } from "./setup_instructions.js";

const MODEL_TYPES = { catsetmat: ["Matches sets", "match"], dhgnn: ["Classifies nodes", "classify"] };
const IMBALANCE_THRESHOLD = 0.7; // the majority class fraction from which training also uses AUC
const TASK_METRICS = { multilabel: "mean_average_precision", regression: "r2" };
const METRIC_TITLES = { auc: "AUC", accuracy: "accuracy", mean_average_precision: "mAP", r2: "R²" };
const DEVICE_NAMES = { CPUExecutionProvider: "CPU", CUDAExecutionProvider: "GPU" };

const formatDate = (timestamp) => timestamp.slice(0, 10);
const formatMetric = (fraction) => (fraction == null ? "" : formatPercent(fraction));

/** Return the name of the metric to display for a manifest of `modelType`. */
function selectMetric(modelType, { metrics }) {
  if (modelType === "catsetmat") return "auc";
  if (metrics?.task in TASK_METRICS) return TASK_METRICS[metrics.task];
  const isImbalanced = metrics?.commonest_class >= IMBALANCE_THRESHOLD;
  return isImbalanced && metrics.model.auc != null ? "auc" : "accuracy";
}

function formatTrainingData(entry) {
  const graphName = entry.manifest.hypergraph; // null if the model was fitted to a data frame
  if (!graphName) return "not stored";
  if (!entry.moved) return `${graphName} (gone)`;
  return entry.moved.revision ? `${graphName} (changed since)` : graphName;
}

/** Return the table cells for the version `entry`, compared with its baselines by `metricName`. */
function createVersionRow(entry, liveVersion, metricName) {
  const { model = {}, ...baselines } = entry.manifest.metrics ?? {};
  const baselineValues = Object.values(baselines).map((baseline) => Number(baseline?.[metricName]) || 0);
  const bestBaseline = Math.max(0, ...baselineValues);
  return [
    [entry.version, entry.version === liveVersion && h("span", { class: "badge" }, "live")],
    formatMetric(model[metricName]),
    formatMetric(bestBaseline || null),
    formatMetric(model.calibration_error),
    formatDate(entry.created_at),
    `${(entry.size / 1e6).toFixed(1)} MB`,
    formatTrainingData(entry),
  ];
}

function createModelCard(details, loadedModels) {
  const [description, view] = MODEL_TYPES[details.kind];
  const versions = details.details.toSorted((a, b) => b.version - a.version);
  const metricName = selectMetric(details.kind, versions[0]?.manifest ?? {});
  const loadedModel = loadedModels.find((entry) => entry.model === details.name);
  let state = "No version is live.";
  if (loadedModel) {
    state = `Version ${loadedModel.version} runs on the ${DEVICE_NAMES[loadedModel.provider] ?? loadedModel.provider}.`;
  } else if (details.live) {
    state = "Its live version is not loaded; see the server's log.";
  }
  const rows = versions.map((entry) => createVersionRow(entry, details.live, metricName));
  const metricTitle = METRIC_TITLES[metricName];
  const header = ["version", metricTitle, "best baseline", "calibration error", "published", "size", "data"];
  return createCard(details.name,
    createNote(`${description}. ${state} `, details.held && "A rollback holds. ",
      loadedModel && h("a", { href: formatRoute(view, details.name) }, `Try ${details.name}`)),
    createTable(`Versions of ${details.name}`, header, rows));
}

function createHypergraphRow(entry) {
  const sizes = [entry.nodes, entry.edges, entry.hyperedges, entry.labels].map(formatCount);
  return [entry.name, entry.kind, ...sizes, entry.revision, formatDate(entry.updated_at)];
}

/** Return the view of the stored `models`. `loadedModels` are those that the server has loaded. */
export async function createModelsView(models, loadedModels) {
  const [graphs, ...details] = await Promise.all([
    fetchJson("hypergraphs"),
    ...models.map((entry) => fetchJson(`models/${encodeURIComponent(entry.name)}`)),
  ]);
  const header = ["name", "holds", "nodes", "edges", "pairs or hyperedges", "labels", "revision", "updated"];
  return [
    h("h2", {}, "Models"),
    !models.some((entry) => entry.live)
      && createCard("No live model yet", createSetupInstructions(null, models, graphs)),
    details.map((entry) => createModelCard(entry, loadedModels)),
    createCurlButton("models"),
    h("h2", {}, "Hypergraphs"),
    h("section", { class: "card" },
      graphs.length
        ? createTable("Hypergraphs", header, graphs.map(createHypergraphRow))
        : createNote("No hypergraph is stored.")),
    createCurlButton("hypergraphs"),
  ];
}
