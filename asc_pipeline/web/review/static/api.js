/** @file The client of the review server. The message types mirror messages.py. */

/**
 * @typedef {[start: number, end: number, label: string]} EventTuple Times are seconds in the file.
 *
 * @typedef {object} ListedItem
 * @property {string} path
 * @property {?number} start
 * @property {?number} end
 * @property {string} reason
 * @property {?number} confidence
 * @property {?string[]} given_labels
 * @property {string[]} predicted_labels
 *
 * @typedef {object} ItemState
 * @property {string} decision Empty if the item has no row in the table.
 * @property {string[]} labels
 * @property {EventTuple[]} events
 * @property {string[]} complete_for
 * @property {string} other_review
 * @property {string} revision
 *
 * @typedef {object} Excerpt
 * @property {number} start
 * @property {number} end
 * @property {number} max_frequency_hz
 * @property {number} gain_db
 * @property {string} spectrogram_url
 * @property {Blob} audio
 */

/** The server refused a decision because its item had changed since it was displayed. */
export class StaleDecisionError extends Error {}

/**
 * Send a GET request, or a POST request if there is a `body`, and return the parsed response.
 * @param {string} route Relative to the page.
 * @param {object} [body]
 */
export async function requestJson(route, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(route, options).catch(() => {
    throw new Error("asc review has stopped, so nothing can be saved. Start it again.");
  });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  if (response.status === 409) throw new StaleDecisionError(error);
  if (response.status === 404) throw new Error("asc review has restarted. Open the URL that it printed.");
  throw new Error(error ?? `The request failed with HTTP status ${response.status}.`);
}

/** @type {Map<number, Promise<Excerpt>>} */
const excerptCache = new Map();

/**
 * Return an item's excerpt, from the cache if possible.
 * @param {number} itemIndex
 * @returns {Promise<Excerpt>}
 */
export function fetchExcerpt(itemIndex) {
  if (!excerptCache.has(itemIndex)) {
    const request = requestJson(`excerpts/${itemIndex}`).then(({ wav_base64, ...excerpt }) => {
      const bytes = Uint8Array.from(atob(wav_base64), (character) => character.charCodeAt(0));
      return { ...excerpt, audio: new Blob([bytes], { type: "audio/wav" }) };
    });
    request.catch(() => excerptCache.delete(itemIndex));
    excerptCache.set(itemIndex, request);
  }
  return excerptCache.get(itemIndex);
}

/**
 * Fetch the excerpts of `upcomingIndices`, and evict the others that are far from `currentIndex`.
 * @param {number} currentIndex
 * @param {number[]} upcomingIndices
 */
export function prefetchExcerpts(currentIndex, upcomingIndices) {
  for (const index of excerptCache.keys()) {
    if (Math.abs(index - currentIndex) > 2 && !upcomingIndices.includes(index)) excerptCache.delete(index);
  }
  upcomingIndices.forEach(fetchExcerpt);
}
