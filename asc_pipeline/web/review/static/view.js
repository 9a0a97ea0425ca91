/** @file Renders a session's text and buttons. */

import { createElement, formatLabels, formatTime, getElement, replaceButtons, setMessage } from "./dom.js";
import { drawOverlay, getEventColor } from "./plot.js";

/** @typedef {import("./session.js").Session} Session */

/**
 * Return the class that `text` names, ignoring case and spacing, or else `text` as a new label.
 * @param {Session} session
 * @param {string} text
 */
export function resolveLabel(session, text) {
  const label = text.normalize("NFC").trim().replace(/\s+/g, " ");
  const knownLabels = [...session.state.classes, ...session.draft.labels];
  return knownLabels.find((name) => name.normalize("NFC").toLowerCase() === label.toLowerCase()) ?? label;
}

/**
 * Update the whole page.
 * @param {Session} session
 * @param {object} handlers
 * @param {(label: string, click: MouseEvent) => void} handlers.onLabelClick
 * @param {(event: import("./draft.js").DraftEvent) => void} handlers.onEventClick
 */
export function renderSession(session, { onLabelClick, onEventClick }) {
  renderProgress(session);
  renderItem(session.draft);
  renderLabelButtons(session, onLabelClick);
  renderAcceptButton(session);
  if (session.listing.is_timed) renderEventList(session.draft, onEventClick);
  getElement("undo").disabled = !session.getUndoRequest();
  drawOverlay(session.draft);
}

/** Show what Accept would save, including a label that is being typed. @param {Session} session */
export function renderAcceptButton(session) {
  const { draft, listing } = session;
  const typedLabel = resolveLabel(session, getElement("typed").value);
  let labels = draft.labels;
  if (typedLabel) labels = listing.is_multi_label ? [...new Set([...labels, typedLabel])] : [typedLabel];
  const eventCount = draft.events.length;
  const showsEventCount = eventCount && !typedLabel;
  const summary = showsEventCount ? `${eventCount} event${eventCount > 1 ? "s" : ""}` : formatLabels(labels);
  getElement("accept-text").textContent = `Accept ${summary}`;
  getElement("accept").disabled = !listing.is_multi_label && !labels.length;
}

/** Update the header and the messages about the whole review. @param {Session} session */
export function renderProgress(session) {
  const { listing, state, draft } = session;
  const itemCount = listing.items.length;
  const decidedCount = state.items.filter((item) => item.decision).length;
  const editedNumbers = session.listEditedItems().map((index) => index + 1);
  getElement("run").textContent = listing.sample ? `${listing.run}: ${listing.sample}` : listing.run;
  Object.assign(getElement("progress"), { max: itemCount, value: decidedCount });
  getElement("count").textContent = `Item ${draft.itemIndex + 1} · ${decidedCount} of ${itemCount} done`;
  getElement("finished").hidden = decidedCount < itemCount || editedNumbers.length > 0;
  getElement("retrain-command").textContent = listing.retrain_command;
  setMessage("summary", state.summary);
  setMessage("unsaved", editedNumbers.length ? `Unsaved edits in item ${editedNumbers.join(", ")}` : "");
}

function renderItem(draft) {
  const { item, baseState } = draft;
  getElement("path").textContent = item.path;
  getElement("time").textContent = item.end == null ? "" : `${formatTime(item.start ?? 0)}–${formatTime(item.end)}`;
  getElement("reason").textContent = item.reason && `· ${item.reason}`;
  getElement("given-field").hidden = !item.given_labels;
  getElement("given").textContent = formatLabels(item.given_labels ?? []);
  const hasConfidence = item.confidence != null && item.predicted_labels.length;
  const confidenceText = hasConfidence ? ` (${Math.round(100 * item.confidence)}%)` : "";
  getElement("predicted").textContent = formatLabels(item.predicted_labels) + confidenceText;
  const isLabelled = ["accepted", "corrected"].includes(baseState.decision);
  const labelsText = isLabelled ? `: ${formatLabels(baseState.labels)}` : "";
  const editsText = draft.hasEdits() ? " (unsaved edits)" : "";
  getElement("decision").textContent = (baseState.decision || "none yet") + labelsText + editsText;
  getElement("other-review-field").hidden = !baseState.other_review;
  getElement("other-review").textContent = baseState.other_review;
}

function renderLabelButtons({ draft, state, labelKeys, recentLabels }, onLabelClick) {
  const activeLabels = draft.selectedEvent ? [draft.selectedEvent.label] : draft.labels;
  const buttons = labelKeys.listButtonLabels(draft, state.classes, recentLabels).map((label, index) => {
    draft.offeredLabels.add(label);
    const button = createElement("button", label);
    if (index < labelKeys.labels.length) button.prepend(createElement("kbd", `${index + 1}`), " ");
    button.setAttribute("aria-pressed", activeLabels.includes(label));
    button.addEventListener("click", (click) => onLabelClick(label, click));
    return button;
  });
  replaceButtons(getElement("labels"), buttons);
  getElement("classes").replaceChildren(...state.classes.map((name) => new Option("", name)));
}

function renderEventList(draft, onEventClick) {
  const list = getElement("event-list");
  const buttons = draft.sortEvents().map((event) => {
    const button = createElement("button", `${event.label} ${formatTime(event.start, 2)}–${formatTime(event.end, 2)}`);
    button.style.setProperty("--event-color", getEventColor(draft, event.label));
    button.setAttribute("aria-pressed", event === draft.selectedEvent);
    button.addEventListener("click", () => onEventClick(event));
    return button;
  });
  const { scrollLeft } = list;
  replaceButtons(list, buttons);
  const selectedButton = list.querySelector('[aria-pressed="true"]');
  const minScroll = selectedButton ? selectedButton.offsetLeft + selectedButton.offsetWidth - list.clientWidth : 0;
  list.scrollLeft = Math.min(Math.max(scrollLeft, minScroll), selectedButton?.offsetLeft ?? Infinity);
  for (const id of ["event-editor", "event-help"]) getElement(id).hidden = false;
  getElement("delete-event").disabled = !draft.selectedEvent;
}
