// The API key, which the console and /docs share for the lifetime of the tab.

const STORAGE_KEY = "hyperset-key";

export const getKey = () => sessionStorage.getItem(STORAGE_KEY);
export const storeKey = (text) => sessionStorage.setItem(STORAGE_KEY, text.trim());
export const clearKey = () => sessionStorage.removeItem(STORAGE_KEY);
export const getAuthorizationHeaders = () => (getKey() ? { Authorization: `Bearer ${getKey()}` } : {});

/**
 * Move the token from the URL fragment to storage, and return whether there was one.
 * A server with no keys prints a link that ends in #token=TOKEN.
 */
function storeTokenFromUrl() {
  const [, token] = location.hash.match(/^#token=([\w-]+)$/) ?? [];
  if (!token) return false;
  storeKey(token);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

storeTokenFromUrl();
// Handles the link being pasted into an open tab.
addEventListener("hashchange", () => {
  if (storeTokenFromUrl()) location.reload();
});
