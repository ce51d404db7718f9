// The HTTP client, with authentication and retries.

import { h } from "./dom.js";
import { clearKey, getAuthorizationHeaders, getKey, storeKey } from "./key.js";

const DEFAULT_TIMEOUT_SECONDS = 30;
const MAX_RETRIES = 2; // after status 429
const MAX_RETRY_DELAY_SECONDS = 5;
const keyDialog = document.querySelector("dialog");
const forgetKeyButton = document.querySelector("#forget");
let pendingKeyPrompt = null;

forgetKeyButton.hidden = !getKey();
forgetKeyButton.addEventListener("click", () => {
  clearKey();
  location.reload();
});

/**
 * Prompt for the key that the server reads from `variableName`, and store it. Rejects on cancel.
 * `wasRejected` shows that the last key failed. Concurrent calls share one dialog.
 */
export function promptForKey(variableName = "HYPERSET_API_KEY", wasRejected = Boolean(getKey())) {
  pendingKeyPrompt ??= new Promise((resolve, reject) => {
    const input = keyDialog.querySelector("input");
    keyDialog.querySelector("code").textContent = variableName;
    keyDialog.querySelector(".problem").hidden = !wasRejected;
    input.value = "";
    keyDialog.returnValue = "";
    keyDialog.onclose = () => {
      pendingKeyPrompt = null;
      if (!keyDialog.returnValue) return reject(new Error("This server needs a key."));
      storeKey(input.value);
      forgetKeyButton.hidden = false;
      resolve();
    };
    keyDialog.showModal();
  });
  return pendingKeyPrompt;
}

/** Send one request and return `{ status, headers, content }`. `timeoutSeconds` includes reading the body. */
async function fetchWithTimeout(path, body, timeoutSeconds) {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), 1000 * timeoutSeconds);
  const headers = getAuthorizationHeaders();
  if (typeof body === "string") headers["Content-Type"] = "application/json";
  try {
    const response = await fetch(path, { method: body ? "POST" : "GET", body, headers, signal: controller.signal });
    return { status: response.status, headers: response.headers, content: await response.blob() };
  } catch {
    const reason = controller.signal.aborted ? `has not answered in ${timeoutSeconds} seconds` : "does not answer";
    throw new Error(`The server ${reason}. Check that it is running.`);
  } finally {
    clearTimeout(timer);
  }
}

const parseJsonBody = async ({ content }) => JSON.parse(await content.text());

/**
 * POST `body` to `path`, or GET without one, and return the successful response.
 * Prompts for a key on 401 and retries on 429. Any other status throws an error with `status` set.
 */
export async function sendRequest(path, body, timeoutSeconds = DEFAULT_TIMEOUT_SECONDS) {
  let retryCount = 0;
  while (true) {
    const sentKey = getKey();
    const response = await fetchWithTimeout(path, body, timeoutSeconds);
    if (response.status < 300) return response;
    if (response.status === 401) {
      if (sentKey === getKey()) await promptForKey();
    } else if (response.status === 429 && retryCount < MAX_RETRIES) {
      retryCount++;
      const retryAfterSeconds = Number(response.headers.get("Retry-After")) || 1;
      const delaySeconds = Math.min(retryAfterSeconds, MAX_RETRY_DELAY_SECONDS);
      await new Promise((resolve) => setTimeout(resolve, 1000 * delaySeconds));
    } else {
      const errorBody = await parseJsonBody(response).catch(() => ({}));
      const { detail = `The server answered ${response.status}.` } = errorBody;
      throw Object.assign(new Error(detail), { status: response.status });
    }
  }
}

/** Send the optional `body` to `path` as JSON, and return the parsed response. */
export async function fetchJson(path, body) {
  const response = await sendRequest(path, body && JSON.stringify(body));
  return parseJsonBody(response);
}

/** POST `query` to `path`, pinned to `model.version` so that a page never mixes two versions. */
export function queryModel(model, path, query) {
  return fetchJson(path, { model: model.name, version: model.version, ...query });
}

/** Return `text` quoted as one POSIX shell word. */
export const quoteShellArgument = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/**
 * Return a button that copies the request for `path` and `body` as a curl command, with `extraArguments` appended.
 * The command references the environment variable `keyVariable`, and never contains the key.
 */
export function createCurlButton(path, body, { keyVariable = "HYPERSET_API_KEY", extraArguments } = {}) {
  const command = [
    `curl ${quoteShellArgument(new URL(path, location.href).href)}`,
    getKey() && `-H "Authorization: Bearer $${keyVariable}"`,
    body && `-H 'Content-Type: application/json' -d ${quoteShellArgument(JSON.stringify(body))}`,
    extraArguments,
  ].filter(Boolean).join(" ");
  const statusElement = h("span", { role: "status" });
  const commandElement = h("pre", { hidden: true }, command);
  async function copyCommand() {
    commandElement.hidden = false;
    try {
      await navigator.clipboard.writeText(command);
      statusElement.textContent = "Copied.";
    } catch {
      getSelection().selectAllChildren(commandElement); // the Clipboard API needs a secure context
      statusElement.textContent = "Selected. Copy it with your keyboard.";
    }
  }
  const button = h("button", { class: "quiet", onclick: copyCommand }, "Copy as curl");
  return h("div", { class: "curl" }, button, statusElement, commandElement);
}
