// Swagger UI. The examples contain real ids, so the OpenAPI document is fetched again when the key changes.

import { clearKey, getAuthorizationHeaders, getKey, storeKey } from "./key.js";

/** Return a Swagger UI action wrapper that calls `updateKey`, and reloads the document if the key changed. */
const wrapWithReload = (updateKey) => (originalAction, system) => (payload) => {
  const previousKey = getKey();
  updateKey(payload);
  if (getKey() !== previousKey) system.specActions.download();
  return originalAction(payload);
};
const wrapActions = {
  authorize: wrapWithReload((payload) => storeKey(payload.key.value ?? "")),
  logout: wrapWithReload(clearKey),
};

const swaggerUi = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "main",
  deepLinking: true,
  validatorUrl: null,
  plugins: [{ statePlugins: { auth: { wrapActions } } }],
  requestInterceptor(request) {
    if (request.loadSpec) Object.assign(request.headers, getAuthorizationHeaders());
    return request;
  },
  onComplete: () => getKey() && swaggerUi.preauthorizeApiKey("key", getKey()),
});
