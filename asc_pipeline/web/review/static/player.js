/** @file Audio playback, with adjustable gain and a limiter. */

import { getElement } from "./dom.js";

const PREROLL_SECONDS = 0.5;
const PLAYBACK_RATES = [1, 0.5, 0.25, 2];
const audioElement = getElement("player");
const gainInput = getElement("gain");

/** @type {?import("./api.js").Excerpt} */
let excerpt = null;
/** @type {?GainNode} */
let gainNode = null;

/** Create the audio graph. Call this from a user gesture, before which browsers block audio. */
export function enableAudio() {
  if (gainNode) return;
  const context = new AudioContext();
  const limiter = new DynamicsCompressorNode(context, { threshold: -2, knee: 0, ratio: 20 });
  gainNode = context.createGain();
  context.createMediaElementSource(audioElement).connect(gainNode).connect(limiter).connect(context.destination);
  adjustGain(0);
}

/**
 * Load `newExcerpt`, and play it once the user has interacted with the page.
 * @param {?import("./api.js").Excerpt} newExcerpt Null unloads the audio.
 * @param {number} [startTime] Seconds in the file.
 */
export function loadAudio(newExcerpt, startTime = 0) {
  excerpt = newExcerpt;
  audioElement.pause();
  URL.revokeObjectURL(audioElement.src);
  if (!excerpt) {
    audioElement.removeAttribute("src");
    audioElement.load();
    return;
  }
  audioElement.src = URL.createObjectURL(excerpt.audio);
  adjustGain(0);
  if (gainNode) togglePlayback(startTime);
}

/**
 * Pause or resume. At either end of the excerpt, play from shortly before `startTime`.
 * @param {number} startTime Seconds in the file.
 */
export function togglePlayback(startTime) {
  if (!excerpt || !audioElement.paused) return audioElement.pause();
  if (!audioElement.currentTime || audioElement.ended) seekTo(startTime - PREROLL_SECONDS);
  audioElement.play().catch(() => {}); // Loading another excerpt rejects the promise.
}

/** @param {number} time Seconds in the file. */
export function seekTo(time) {
  if (excerpt) audioElement.currentTime = Math.max(0, time - excerpt.start);
}

/** Return the playback position, as seconds in the file. */
export const getPlaybackTime = () => (excerpt?.start ?? 0) + audioElement.currentTime;

/** @param {number} changeDb Added to the gain. */
export function adjustGain(changeDb) {
  gainInput.valueAsNumber += changeDb;
  if (gainNode) gainNode.gain.value = 10 ** (gainInput.valueAsNumber / 20);
  if (excerpt) getElement("decibels").value = `${Math.round(excerpt.gain_db + gainInput.valueAsNumber)} dB`;
}

/** Switch to the next of `PLAYBACK_RATES`, for this and later excerpts. */
function cyclePlaybackRate() {
  const rate = PLAYBACK_RATES[(PLAYBACK_RATES.indexOf(audioElement.playbackRate) + 1) % PLAYBACK_RATES.length];
  Object.assign(audioElement, { playbackRate: rate, defaultPlaybackRate: rate });
  getElement("speed").textContent = `Speed ${rate}×`;
}

getElement("speed").addEventListener("click", cyclePlaybackRate);
gainInput.addEventListener("input", () => adjustGain(0));
gainInput.addEventListener("pointerup", () => gainInput.blur());
audioElement.addEventListener("play", enableAudio);
// The native controls consume key events while they have the focus, so they never keep it. Their
// overflow menu needs the focus, so page.html disables it.
audioElement.addEventListener("focus", () => audioElement.blur());
