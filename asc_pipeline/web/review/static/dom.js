/** @file DOM access and text formatting. Labels and paths are inserted as text, never as markup. */

/** @param {string} id */
export const getElement = (id) => document.getElementById(id);

/**
 * Create an element that contains `text`.
 * @param {string} tagName
 * @param {string} [text]
 */
export function createElement(tagName, text = "") {
  return Object.assign(document.createElement(tagName), { textContent: text });
}

/**
 * Set an element's text, and hide the element if `text` is empty.
 * @param {string} id
 * @param {string} text
 */
export function setMessage(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

/**
 * Replace the buttons in `container`, and keep the keyboard focus at the same position.
 * @param {HTMLElement} container
 * @param {HTMLButtonElement[]} buttons
 */
export function replaceButtons(container, buttons) {
  const focusedIndex = [...container.children].indexOf(document.activeElement);
  container.replaceChildren(...buttons);
  buttons[focusedIndex]?.focus();
}

/** @param {string[]} labels */
export const formatLabels = (labels) => labels.join(", ") || "nothing";

/**
 * Format `seconds` as m:ss.f or h:mm:ss.f.
 * @param {number} seconds
 * @param {number} [decimals]
 */
export function formatTime(seconds, decimals = 1) {
  const roundedSeconds = Number(seconds.toFixed(decimals));
  const secondsText = (roundedSeconds % 60).toFixed(decimals).padStart(3 + decimals, "0");
  const minutes = Math.floor(roundedSeconds / 60);
  if (minutes < 60) return `${minutes}:${secondsText}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${secondsText}`;
}
