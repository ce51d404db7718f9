// The route is stored in the URL fragment: view, model and query, as in #match/films?left=a&right=b.

/** Return the current route as `{ view, model, params }`. `model` is still URL-encoded. */
export function getRoute() {
  const [, view, model, query] = location.hash.match(/^#?([^/?]*)\/?([^?]*)\??(.*)$/);
  return { view, model, params: new URLSearchParams(query) };
}

/** Return the fragment for `view`, `modelName` and `query`. Arrays repeat their key, and empty values are omitted. */
export function formatRoute(view, modelName, query = {}) {
  const params = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) {
      if (value) params.append(name, value);
    }
  }
  const queryString = params.toString();
  const path = `#${view}/${encodeURIComponent(modelName)}`;
  return queryString ? `${path}?${queryString}` : path;
}

/** Point the current view's navigation link at the current route, so that it restores the query. */
export function updateNavigationLink() {
  const link = document.querySelector("nav a[aria-current]");
  if (link && location.hash) link.hash = location.hash;
}

/** Push `query` onto the history without rendering, unless the user has left `view` or `modelName`. */
export function pushRoute(view, modelName, query) {
  const fragment = formatRoute(view, modelName, query);
  const route = getRoute();
  const isCurrentView = route.view === view && route.model === encodeURIComponent(modelName);
  if (!isCurrentView || fragment === location.hash) return;
  history.pushState(null, "", fragment);
  updateNavigationLink();
}
