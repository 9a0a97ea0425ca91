/** @file Pointer input on the spectrogram: seek, and select, resize, move or draw an event. */

import { getElement } from "./dom.js";
import { EventDraft, MIN_EVENT_SECONDS } from "./draft.js";
import { seekTo } from "./player.js";
import { getDisplayedExcerpt } from "./plot.js";

const EDGE_TOLERANCE_PIXELS = { mouse: 6, touch: 14 };
const DRAG_THRESHOLD_PIXELS = 3;
const CURSORS = { start: "ew-resize", end: "ew-resize", body: "grab" };
const plot = getElement("plot");

/** @typedef {{event: import("./draft.js").DraftEvent, part: "start" | "end" | "body"}} Hit */

const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

/** Return the time under `pointer`, as seconds in the file. @param {PointerEvent} pointer */
function getPointerTime(pointer) {
  const { start, end } = getDisplayedExcerpt();
  const { left, width } = plot.getBoundingClientRect();
  return start + clamp((pointer.clientX - left) / width, 0, 1) * (end - start);
}

/**
 * Return the part of an event under `pointer`. The selected event's edges take precedence, then
 * the nearest edge, then the shortest event. Shift ignores all events, to draw over one.
 * @param {import("./draft.js").Draft} draft
 * @param {PointerEvent} pointer
 * @returns {Hit | undefined}
 */
function findHit(draft, pointer) {
  if (pointer.shiftKey) return undefined;
  const { start, end } = getDisplayedExcerpt();
  const time = getPointerTime(pointer);
  const tolerancePixels = EDGE_TOLERANCE_PIXELS[pointer.pointerType] ?? EDGE_TOLERANCE_PIXELS.mouse;
  const toleranceSeconds = (tolerancePixels / plot.clientWidth) * (end - start);
  const containsPointer = (event) => event.start <= time && time <= event.end;
  const getDuration = (event) => event.end - event.start;
  const edges = draft.events
    .flatMap((event) => ["start", "end"].map((part) => ({ event, part, distance: Math.abs(event[part] - time) })))
    // The middle third of a short event remains its body.
    .filter(({ event, distance }) => !containsPointer(event) || distance <= getDuration(event) / 3)
    .filter(({ distance }) => distance <= toleranceSeconds)
    .sort((first, second) => first.distance - second.distance);
  const bodies = draft.events
    .filter(containsPointer)
    .sort((first, second) => getDuration(first) - getDuration(second))
    .map((event) => ({ event, part: "body" }));
  return edges.find(({ event }) => event === draft.selectedEvent) ?? edges[0] ?? bodies[0];
}

/**
 * Install the pointer handlers.
 * @param {object} callbacks
 * @param {() => import("./draft.js").Draft} callbacks.getDraft Returns the displayed draft.
 * @param {() => string} callbacks.getDefaultLabel Returns the label for a new event.
 * @param {() => void} callbacks.onChange Is called after each change to the draft.
 */
export function installPlotPointer({ getDraft, getDefaultLabel, onChange }) {
  let drag = null;

  function updateDrag(time) {
    const { draft, hit, originTime, originEvent } = drag;
    const excerpt = getDisplayedExcerpt();
    if (!hit) {
      const [start, end] = [Math.min(originTime, time), Math.max(originTime, time)];
      if (draft.selectedEvent) draft.retimeSelectedEvent({ start, end });
      else if (end - start >= MIN_EVENT_SECONDS) draft.addEvent(start, end, drag.label);
    } else if (draft.selectedEvent && hit.part === "body") {
      const minOffset = Math.min(0, excerpt.start - originEvent.start);
      const maxOffset = Math.max(0, excerpt.end - originEvent.end);
      const offset = clamp(time - originTime, minOffset, maxOffset);
      draft.retimeSelectedEvent({ start: originEvent.start + offset, end: originEvent.end + offset });
    } else if (draft.selectedEvent) {
      const edgeTime = originEvent[hit.part] + time - originTime;
      draft.retimeSelectedEvent({ [hit.part]: clamp(edgeTime, excerpt.start, excerpt.end) });
    }
  }

  plot.addEventListener("pointerdown", (pointer) => {
    if (!getDisplayedExcerpt() || pointer.button !== 0) return;
    const draft = getDraft();
    const originTime = getPointerTime(pointer);
    const hit = findHit(draft, pointer);
    seekTo(hit?.event.start ?? originTime);
    if (!(draft instanceof EventDraft)) return;
    const label = getDefaultLabel();
    draft.selectedEvent = hit?.event ?? null;
    drag = { draft, hit, label, originTime, originX: pointer.clientX, originEvent: { ...hit?.event } };
    plot.setPointerCapture(pointer.pointerId);
    onChange();
  });
  plot.addEventListener("pointermove", (pointer) => {
    if (!getDisplayedExcerpt()) return;
    if (drag?.draft !== getDraft()) {
      plot.style.cursor = CURSORS[findHit(getDraft(), pointer)?.part] ?? "";
      return;
    }
    drag.hasMoved ||= Math.abs(pointer.clientX - drag.originX) >= DRAG_THRESHOLD_PIXELS;
    if (!drag.hasMoved) return;
    updateDrag(getPointerTime(pointer));
    onChange();
  });
  for (const type of ["pointerup", "pointercancel"]) plot.addEventListener(type, () => (drag = null));
}
