// Resolves typed or pasted text to the model's node ids.

import { queryModel } from "./api.js";

export const MAX_ID_LENGTH = 500;
const MAX_CONCURRENT_SEARCHES = 4;
const baseCollator = new Intl.Collator("en", { sensitivity: "base" });

/** Return the search response for up to `k` ids of `model` that match `text`. A classifier has no `side`. */
export const searchNodes = (model, side, text, k = 8) => queryModel(model, "search/nodes", { side, text, k });

/** Return the one of `ids` that equals `text`, or else one that differs only in case and accents. */
export function findMatchingId(text, ids) {
  const exactMatch = ids.find((id) => id === text.normalize());
  return exactMatch ?? ids.find((id) => baseCollator.compare(id, text) === 0);
}

/** Return the ids in `text`, split at pipes, tabs and line breaks. Throws if one exceeds `MAX_ID_LENGTH`. */
export function splitIds(text) {
  const ids = text.split(/[|\t\r\n]/).map((id) => id.trim().normalize()).filter(Boolean);
  if (ids.some((id) => id.length > MAX_ID_LENGTH)) {
    throw new Error(`An id has at most ${MAX_ID_LENGTH} characters. Put | or a line break between ids.`);
  }
  return ids;
}

/**
 * Look up `ids` on `side` of `model`, and return `{ getCanonicalId, unknownIds }`.
 * `getCanonicalId` maps an id to the model's spelling, and returns an unknown id unchanged.
 */
export async function resolveIds(model, side, ids) {
  const uniqueIds = [...new Set(ids)];
  let pendingIds = [...uniqueIds];
  if (side && ids.length) {
    // One request filters out the ids that match exactly.
    const response = await queryModel(model, "suggest/bipartite", { [side]: uniqueIds, k: 1 });
    pendingIds = response[`unknown_${side}`];
  }
  const canonicalIds = new Map();
  async function searchPendingIds() {
    while (pendingIds.length) {
      const id = pendingIds.pop();
      const { nodes } = await searchNodes(model, side, id);
      canonicalIds.set(id, findMatchingId(id, nodes.map((entry) => entry.node)));
    }
  }
  await Promise.all(Array.from({ length: MAX_CONCURRENT_SEARCHES }, searchPendingIds));
  const unknownIds = uniqueIds.filter((id) => canonicalIds.has(id) && !canonicalIds.get(id));
  return { getCanonicalId: (id) => canonicalIds.get(id) ?? id, unknownIds };
}
