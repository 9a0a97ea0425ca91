/** @file Draws the spectrogram, its axes, the item's time range and its events. */

import { createElement, formatTime, getElement } from "./dom.js";
import { getPlaybackTime } from "./player.js";

const TIME_TICK_SPACING_PIXELS = 70;
const FREQUENCY_TICK_COUNT = 6;
const EVENT_COLORS = ["#7dffb0", "#8fd0ff", "#ffffff", "#ffe45e", "#ffb3f0", "#c4ff4d"];

/** @type {?import("./api.js").Excerpt} */
let excerpt = null;

/** Return the excerpt that is displayed, or null while it loads. */
export const getDisplayedExcerpt = () => excerpt;

/** @param {number} time Seconds in the file. */
const convertTimeToPercent = (time) => (100 * (time - excerpt.start)) / (excerpt.end - excerpt.start);

/** @param {?import("./api.js").Excerpt} newExcerpt Null clears the plot. */
export function displayExcerpt(newExcerpt) {
  excerpt = newExcerpt;
  for (const id of ["spectrogram", "item-range", "cursor"]) getElement(id).hidden = !excerpt;
  if (excerpt) getElement("spectrogram").src = excerpt.spectrogram_url;
  drawAxes();
}

/**
 * Return the colour of `label`'s events, which is constant within an item.
 * @param {import("./draft.js").Draft} draft
 * @param {string} label
 */
export function getEventColor(draft, label) {
  return EVENT_COLORS[getLabelIndex(draft, label) % EVENT_COLORS.length];
}

function getLabelIndex(draft, label) {
  return [...new Set([...draft.baseState.labels, ...draft.labels])].indexOf(label);
}

/** Draw the time range and the events of `draft`. @param {import("./draft.js").Draft} draft */
export function drawOverlay(draft) {
  if (!excerpt) return getElement("event-boxes").replaceChildren();
  positionBox(getElement("item-range"), draft.item.start ?? 0, draft.item.end ?? excerpt.end);
  const boxes = draft.events.map((event) => {
    const box = createElement("div");
    box.append(createElement("span", event.label));
    box.classList.toggle("selected", event === draft.selectedEvent);
    box.style.color = getEventColor(draft, event.label);
    // Each label starts at its own height, so that simultaneous events stay distinguishable.
    box.style.top = `${7 * (getLabelIndex(draft, event.label) % EVENT_COLORS.length)}%`;
    positionBox(box, event.start, event.end);
    return box;
  });
  getElement("event-boxes").replaceChildren(...boxes);
}

function positionBox(box, start, end) {
  box.style.left = `${convertTimeToPercent(start)}%`;
  box.style.width = `${convertTimeToPercent(end) - convertTimeToPercent(start)}%`;
}

/** Return at most about `maxCount` multiples of 1, 2 or 5 times a power of ten, in a range. */
function computeTicks(minimum, maximum, maxCount) {
  const minStep = (maximum - minimum) / maxCount;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep);
  const firstMultiple = Math.ceil(minimum / step);
  const length = Math.floor(maximum / step) - firstMultiple + 1;
  return Array.from({ length }, (_, index) => (firstMultiple + index) * step);
}

function createTickLabel(text, side, percent) {
  const tickLabel = createElement("span", text);
  tickLabel.style[side] = `${percent}%`;
  return tickLabel;
}

function drawAxes() {
  if (!excerpt) return getElement("seconds").replaceChildren();
  const timeTickCount = getElement("plot").clientWidth / TIME_TICK_SPACING_PIXELS;
  const times = computeTicks(excerpt.start, excerpt.end, timeTickCount);
  const decimals = times[1] - times[0] < 0.099 ? 2 : 1;
  getElement("seconds").replaceChildren(
    ...times.map((time) => createTickLabel(formatTime(time, decimals), "left", convertTimeToPercent(time))),
  );
  const maxKilohertz = excerpt.max_frequency_hz / 1000;
  getElement("frequencies").replaceChildren(
    ...computeTicks(0, maxKilohertz, FREQUENCY_TICK_COUNT).map((kilohertz) =>
      createTickLabel(`${Number(kilohertz.toFixed(1))} kHz`, "bottom", (100 * kilohertz) / maxKilohertz),
    ),
  );
}

function animateCursor() {
  if (excerpt) getElement("cursor").style.left = `${convertTimeToPercent(getPlaybackTime())}%`;
  requestAnimationFrame(animateCursor);
}

window.addEventListener("resize", drawAxes);
animateCursor();
