// Renders the view for the current route, and polls for changes to the live versions.

import { fetchJson } from "./api.js";
import { createAuditView } from "./audit_view.js";
import { createAsyncRenderer, createCard, createSelect, h } from "./dom.js";
import { createMatchView } from "./match_view.js";
import { createModelsView } from "./models_view.js";
import { createNodeView } from "./node_view.js";
import { createRankView } from "./rank_view.js";
import { formatRoute, getRoute, updateNavigationLink } from "./routing.js";
import { createSetupInstructions } from "./setup_instructions.js";
import { createUploadView } from "./upload_view.js";

const POLL_INTERVAL_MS = 2000;
const VIEWS = {
  match: { title: "Match sets", modelType: "catsetmat", createView: createMatchView },
  rank: { title: "Rank", modelType: "catsetmat", createView: createRankView },
  classify: { title: "Classify a node", modelType: "dhgnn", createView: createNodeView },
  // Rendering again after a promotion would clear the selected file.
  file: { title: "Score a file", createView: createUploadView, ignoresPromotion: true },
  audit: { title: "Audit", createView: createAuditView },
};
const mainElement = document.querySelector("main");
const renderView = createAsyncRenderer(mainElement);
let isViewStale = () => false; // takes the models that the server has loaded

const serializeVersions = (models) => models.map((entry) => `${entry.model} ${entry.version}`).join();
const fetchReadiness = () => fetchJson("health/ready").catch(() => ({}));

/** Return `{ content, isStale, modelName }` for `route`. `isStale` takes the models that the server has loaded. */
async function loadView(route) {
  const models = await fetchJson("models");
  const { models: loadedModels = [], is_admin: isAdmin } = await fetchReadiness();
  const hasAnyVersionChanged = (latestModels) => serializeVersions(latestModels) !== serializeVersions(loadedModels);
  if (!Object.hasOwn(VIEWS, route.view)) {
    return { content: await createModelsView(models, loadedModels), isStale: hasAnyVersionChanged };
  }

  const { title, modelType, createView, ignoresPromotion } = VIEWS[route.view];
  const liveModels = models.filter((entry) => entry.live && (!modelType || entry.kind === modelType));
  const model = route.model
    ? liveModels.find((entry) => encodeURIComponent(entry.name) === route.model)
    : liveModels[0];
  if (!model) {
    const createLink = ({ name }) => h("li", {}, h("a", { href: formatRoute(route.view, name) }, name));
    const card = liveModels.length
      ? createCard(`No live model is named ${route.model}`, h("ul", {}, liveModels.map(createLink)))
      : createCard("No live model for this yet",
        createSetupInstructions(modelType, models, await fetchJson("hypergraphs")));
    return { content: [h("h2", {}, title), card], isStale: hasAnyVersionChanged };
  }

  const getLoadedVersion = (entries) => entries.find((entry) => entry.model === model.name)?.version;
  const version = getLoadedVersion(loadedModels) ?? model.live;
  const { details } = await fetchJson(`models/${encodeURIComponent(model.name)}`);
  const { manifest } = details.find((entry) => entry.version === version) ?? details.at(-1);
  function switchModel({ target }) {
    history.pushState(null, "", formatRoute(route.view, target.value));
    renderRoute().then(() => document.querySelector("select")?.focus());
  }
  const modelSelect = createSelect({ onchange: switchModel }, liveModels.map(({ name }) => [name, name]), model.name);
  const content = [
    h("div", { class: "title" }, h("h2", {}, title), h("label", {}, "Model ", modelSelect)),
    createView({ ...manifest, name: model.name, version, isAdmin }, route.params),
  ];
  const isStale = (latestModels) =>
    !ignoresPromotion && getLoadedVersion(latestModels) !== getLoadedVersion(loadedModels);
  return { content, isStale, modelName: model.name };
}

/** Render the current route. If it names no model, add the default model to the URL. */
function renderRoute() {
  const route = getRoute();
  const viewName = Object.hasOwn(VIEWS, route.view) ? route.view : "models";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash.split("/")[0] === `#${viewName}` ? "page" : null;
  }
  const fragment = location.hash;
  isViewStale = () => false;
  return renderView(async () => {
    const { content, isStale, modelName } = await loadView(route);
    if (fragment !== location.hash) return content;
    isViewStale = isStale;
    if (modelName && !route.model) {
      const queryString = fragment.replace(/^[^?]*/, "");
      history.replaceState(null, "", formatRoute(viewName, modelName) + queryString);
    }
    if (modelName) updateNavigationLink();
    return content;
  });
}

async function pollLoadedModels() {
  const { models } = document.hidden ? {} : await fetchReadiness();
  if (models && isViewStale(models)) await renderRoute();
  setTimeout(pollLoadedModels, POLL_INTERVAL_MS);
}

addEventListener("hashchange", async () => {
  await renderRoute();
  // The focused link may have been removed with the previous view.
  if (document.activeElement === document.body) mainElement.focus({ preventScroll: true });
});
renderRoute().then(() => setTimeout(pollLoadedModels, POLL_INTERVAL_MS));
