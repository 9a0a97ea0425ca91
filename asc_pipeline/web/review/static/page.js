/** @file The entry point of the review page: binds keys and buttons to commands on the session. */

import { fetchExcerpt, prefetchExcerpts, StaleDecisionError } from "./api.js";
import { getElement, setMessage } from "./dom.js";
import { MIN_EVENT_SECONDS } from "./draft.js";
import { adjustGain, enableAudio, getPlaybackTime, loadAudio, seekTo, togglePlayback } from "./player.js";
import { installPlotPointer } from "./plot-pointer.js";
import { displayExcerpt, getDisplayedExcerpt } from "./plot.js";
import { Session } from "./session.js";
import { renderAcceptButton, renderProgress, renderSession, resolveLabel } from "./view.js";

const GAIN_STEP_DB = 3;
const MAX_NUDGE_SECONDS = 0.1;
const NEW_EVENT_SECONDS = 0.5;
const PREFETCH_COUNT = 2;

const labelInput = getElement("typed");
const session = await Session.load().catch((error) => {
  setMessage("error", error.message);
  throw error;
});
const isSingleLabel = !session.listing.is_multi_label;

let commandQueue = Promise.resolve();
let failureCount = 0;
let pendingItemCommandCount = 0;
let displayedIndex = null;

/**
 * Run `command` after the earlier ones, so that quick keys apply to successive items, and render.
 * A failure cancels the commands behind it, which were meant for the state after its success.
 * @param {() => unknown} command
 */
function enqueueCommand(command) {
  const expectedFailureCount = failureCount;
  commandQueue = commandQueue.then(async () => {
    if (failureCount !== expectedFailureCount) return;
    try {
      await command();
      render();
    } catch (error) {
      failureCount += 1;
      render();
      const advice = " Its current state is shown: decide again to replace it, or press → to keep it.";
      setMessage("error", error.message + (error instanceof StaleDecisionError ? advice : ""));
    }
  });
}

/**
 * Enqueue a command that may leave the item. The label input's text moves into the item's draft
 * at once, so that it can never be applied to another item.
 * @param {() => unknown} command
 */
function enqueueItemCommand(command) {
  const typedText = labelInput.value;
  const isInputCurrent = pendingItemCommandCount === 0;
  pendingItemCommandCount += 1;
  labelInput.value = "";
  enqueueCommand(() => {
    if (typedText || isInputCurrent) session.draft.typedText = typedText;
    if (getDisplayedExcerpt()) setMessage("error", "");
    return command();
  });
  commandQueue = commandQueue.then(() => {
    pendingItemCommandCount -= 1;
    if (pendingItemCommandCount === 0) labelInput.value ||= session.draft.typedText;
    renderAcceptButton(session);
  });
}

/** Enqueue a clicked decision, unless it is a double click's second or its item has been left. */
function enqueueClickedCommand(command, click) {
  const clickedDraft = session.draft;
  if (click.detail <= 1) enqueueItemCommand(() => session.draft === clickedDraft && command());
}

function render() {
  if (displayedIndex !== session.draft.itemIndex) loadExcerpt(session.draft.itemIndex);
  renderSession(session, {
    onLabelClick(label, click) {
      if (isSingleLabel) enqueueClickedCommand(() => chooseLabel(label), click);
      else if (click.detail <= 1) enqueueCommand(() => chooseLabel(label));
    },
    onEventClick(event) {
      session.draft.selectedEvent = event === session.draft.selectedEvent ? null : event;
      seekTo(event.start);
      render();
    },
  });
}

/** Fetch, display and play an item's excerpt. @param {number} itemIndex */
async function loadExcerpt(itemIndex) {
  displayedIndex = itemIndex;
  displayExcerpt(null);
  loadAudio(null);
  setMessage("error", "");
  const request = fetchExcerpt(itemIndex);
  prefetchExcerpts(itemIndex, session.listUndecidedAfter(itemIndex).slice(0, PREFETCH_COUNT));
  try {
    const excerpt = await request;
    if (itemIndex !== displayedIndex) return;
    displayExcerpt(excerpt);
    loadAudio(excerpt, session.listing.items[itemIndex].start ?? 0);
    render();
  } catch (error) {
    if (itemIndex === displayedIndex) setMessage("error", `Cannot play this item: ${error.message}`);
  }
}

/** Save `label` for a classes item; otherwise toggle it. @param {string} label */
function chooseLabel(label) {
  return isSingleLabel ? session.saveDecision("label", [label]) : session.draft.toggleLabel(label);
}

/** Apply the draft's typed text: save it for a classes item, and otherwise turn it on. */
function submitTypedLabel() {
  const label = resolveLabel(session, session.draft.typedText);
  if (!label) return undefined;
  if (isSingleLabel) return session.saveDecision("label", [label]);
  if (/[;|]/.test(label)) throw new Error("A label cannot contain ; or |. Type one label at a time.");
  session.draft.typedText = "";
  return session.draft.addLabel(label);
}

async function acceptItem() {
  const { draft } = session;
  await submitTypedLabel();
  if (session.draft === draft) await session.saveDecision("label");
}

function getDefaultEventLabel() {
  const { draft, state } = session;
  return draft.selectedEvent?.label ?? draft.labels[0] ?? draft.item.predicted_labels[0] ?? state.classes[0];
}

/** Add an event at the playback position, or at the item's start if that is outside the item. */
function addEventAtCursor() {
  const excerpt = getDisplayedExcerpt();
  if (!excerpt) return;
  const itemStart = session.draft.item.start ?? 0;
  const itemEnd = Math.min(session.draft.item.end ?? Infinity, excerpt.end);
  const time = getPlaybackTime();
  const start = itemStart <= time && time < itemEnd - MIN_EVENT_SECONDS ? time : itemStart;
  session.draft.addEvent(start, Math.min(start + NEW_EVENT_SECONDS, itemEnd), getDefaultEventLabel());
}

/**
 * Move an edge of the selected event, or of the first, by at most a fifth of its duration.
 * @param {"start" | "end"} edge
 * @param {1 | -1} direction
 */
function nudgeEdge(edge, direction) {
  const { draft } = session;
  const excerpt = getDisplayedExcerpt();
  if (!draft.selectedEvent) draft.selectAdjacentEvent(1);
  const event = draft.selectedEvent;
  if (!event || !excerpt) return;
  const time = event[edge] + direction * Math.min(MAX_NUDGE_SECONDS, (event.end - event.start) / 5);
  draft.retimeSelectedEvent({ [edge]: Math.min(Math.max(time, 0), Math.max(excerpt.end, event.end)) });
}

/** Commands that may leave the item, by button ID. */
const ITEM_COMMANDS = {
  accept: acceptItem,
  skip: () => session.saveDecision("skip"),
  discard: () => session.saveDecision("discard"),
  undo: () => session.undoDecision(),
  back: () => session.openItem(session.draft.itemIndex - 1),
  next: () => session.openItem(session.draft.itemIndex + 1),
};
const DECISION_KEYS = { Enter: "accept", s: "skip", x: "discard", u: "undo" };
const NAVIGATION_KEYS = { ArrowLeft: "back", ArrowRight: "next" };
const PLAYER_KEYS = {
  " ": () => togglePlayback(session.draft.selectedEvent?.start ?? session.draft.item.start ?? 0),
  "+": () => adjustGain(GAIN_STEP_DB),
  "=": () => adjustGain(GAIN_STEP_DB),
  "-": () => adjustGain(-GAIN_STEP_DB),
};
const EVENT_KEYS = {
  "[": () => nudgeEdge("start", -1),
  "]": () => nudgeEdge("start", 1),
  ",": () => nudgeEdge("end", -1),
  ".": () => nudgeEdge("end", 1),
  a: addEventAtCursor,
  e: (keyEvent) => session.draft.selectAdjacentEvent(keyEvent.shiftKey ? -1 : 1),
  Delete: () => session.draft.deleteSelectedEvent(),
  Backspace: () => session.draft.deleteSelectedEvent(),
  Escape: () => (session.draft.selectedEvent = null),
};

/** @param {KeyboardEvent} keyEvent */
function handleKeyDown(keyEvent) {
  const { target, repeat } = keyEvent;
  // Many layouts type [ and ] with AltGr or Option, which also set these modifier flags.
  const hasModifier = keyEvent.ctrlKey || keyEvent.altKey;
  const isBracket = keyEvent.altKey && ["[", "]"].includes(keyEvent.key);
  if (keyEvent.metaKey || (hasModifier && !isBracket)) return;
  if (target === labelInput) {
    if (keyEvent.key === "Escape") labelInput.blur();
    return;
  }
  const key = keyEvent.key.length === 1 ? keyEvent.key.toLowerCase() : keyEvent.key;
  if (target.tagName === "BUTTON" && ["Enter", " "].includes(key)) {
    if (repeat) keyEvent.preventDefault();
    return;
  }
  if (target === getElement("gain") && key in NAVIGATION_KEYS) return;

  const keyLabel = /^[1-9]$/.test(key) && session.labelKeys.labels[key - 1];
  if (keyLabel) {
    if (!repeat) (isSingleLabel ? enqueueItemCommand : enqueueCommand)(() => chooseLabel(keyLabel));
  } else if (key in DECISION_KEYS) {
    if (!repeat) enqueueItemCommand(ITEM_COMMANDS[DECISION_KEYS[key]]);
  } else if (key in NAVIGATION_KEYS) {
    enqueueItemCommand(ITEM_COMMANDS[NAVIGATION_KEYS[key]]);
  } else if (key in PLAYER_KEYS) {
    enqueueCommand(PLAYER_KEYS[key]);
  } else if (key in EVENT_KEYS && session.listing.is_timed) {
    if (!repeat || key !== "a") enqueueCommand(() => EVENT_KEYS[key](keyEvent));
  } else if (key === "/") {
    labelInput.focus();
  } else {
    return;
  }
  keyEvent.preventDefault();
  enableAudio();
}

function installHandlers() {
  document.addEventListener("keydown", handleKeyDown);
  document.addEventListener(
    "click",
    (click) => {
      enableAudio();
      if (click.detail) click.target.closest("button")?.blur(); // Enter must accept, not click again.
    },
    { capture: true },
  );
  for (const id of Object.values(DECISION_KEYS)) {
    getElement(id).addEventListener("click", (click) => enqueueClickedCommand(ITEM_COMMANDS[id], click));
  }
  for (const id of Object.values(NAVIGATION_KEYS)) {
    getElement(id).addEventListener("click", () => enqueueItemCommand(ITEM_COMMANDS[id]));
  }
  getElement("add-event").addEventListener("click", (click) => click.detail <= 1 && enqueueCommand(addEventAtCursor));
  getElement("delete-event").addEventListener("click", () => enqueueCommand(EVENT_KEYS.Delete));
  labelInput.addEventListener("input", () => renderAcceptButton(session));
  getElement("label-form").addEventListener("submit", (submitEvent) => {
    submitEvent.preventDefault();
    labelInput.blur();
    enqueueItemCommand(submitTypedLabel);
  });
  installPlotPointer({ getDraft: () => session.draft, getDefaultLabel: getDefaultEventLabel, onChange: render });
  // A full render would replace the buttons, and so cancel the click that focused the window.
  window.addEventListener("focus", () => {
    commandQueue = commandQueue.then(() => session.refreshState()).then(() => renderProgress(session), () => {});
  });
  window.addEventListener("beforeunload", (unloadEvent) => {
    if (session.draft.hasEdits() || session.listEditedItems().length) unloadEvent.preventDefault();
  });
}

installHandlers();
render();
