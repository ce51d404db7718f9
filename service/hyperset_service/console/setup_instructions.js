// The commands that turn the stored data into a live model.

import { createNote, h } from "./dom.js";

const HYPERGRAPH_TYPES = { catsetmat: "pairs", dhgnn: "nodes" };
const SAMPLES = {
  catsetmat: ["dishes", "--pairs samples/dishes.jsonl"],
  dhgnn: ["tickets", "--nodes samples/tickets.csv --column id=ticket --column label=team"],
};

/** Return `[instruction, commands]` for `modelType`, given the stored `models` and `graphs`. */
function getNextStep(modelType, models, graphs) {
  const unpromotedModel = models.find((entry) => entry.kind === modelType);
  if (unpromotedModel) {
    const version = Math.max(...unpromotedModel.versions);
    return [
      `${unpromotedModel.name} is trained, but no version is live:`,
      `hyperset models promote ${unpromotedModel.name} ${version}`,
    ];
  }
  const trainableGraph = graphs.find((entry) =>
    entry.kind === HYPERGRAPH_TYPES[modelType] && (modelType === "catsetmat" || entry.labels));
  if (trainableGraph) {
    return [`${trainableGraph.name} is imported. Train on it:`, `hyperset train ${modelType} ${trainableGraph.name}`];
  }
  const [sampleName, importArguments] = SAMPLES[modelType];
  const isNameTaken = [...graphs, ...models].some((entry) => entry.name === sampleName);
  const name = isNameTaken ? `sample-${sampleName}` : sampleName;
  return [
    "Train one on the sample data, or put your own file in its place:",
    `hyperset samples samples\nhyperset import ${name} ${importArguments}\nhyperset train ${modelType} ${name}`,
  ];
}

/** Return the elements that explain how to get a live model of `modelType`, or of any type if it is null. */
export function createSetupInstructions(modelType, models, graphs) {
  modelType ??= models[0]?.kind ?? (graphs[0]?.kind === "nodes" ? "dhgnn" : "catsetmat");
  const [instruction, commands] = getNextStep(modelType, models, graphs);
  return [
    createNote(instruction),
    h("pre", {}, commands),
    createNote("Run this with the server's ", h("code", {}, "HYPERSET_HOME"), " or database, and the ",
      h("code", {}, "train"),
      " extra installed. With Compose, write ", h("code", {}, "docker-compose run --rm trainer"), " for ",
      h("code", {}, "hyperset"), ". This page shows the model once it is live."),
  ];
}
