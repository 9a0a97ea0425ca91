/** @file The unsaved labels and events of one item. */

/** @typedef {{start: number, end: number, label: string}} DraftEvent Seconds in the file. */

export const MIN_EVENT_SECONDS = 0.005;

/** @param {number} seconds */
const roundToMilliseconds = (seconds) => Math.round(seconds * 1000) / 1000;

/** The labels of a classes or tags item. */
export class Draft {
  /** Text of the label input that has not been submitted. */
  typedText = "";
  /** @type {DraftEvent[]} */
  events = [];
  /** @type {?DraftEvent} */
  selectedEvent = null;
  #labels;

  /**
   * @param {number} itemIndex
   * @param {import("./api.js").ListedItem} item
   * @param {import("./api.js").ItemState} baseState The state that the reviewer sees and edits.
   *     The server refuses the draft unless its revision is still current.
   */
  constructor(itemIndex, item, baseState) {
    this.itemIndex = itemIndex;
    this.item = item;
    this.baseState = baseState;
    this.#labels = new Set(baseState.labels);
    /** The labels that have had a button for this item. */
    this.offeredLabels = new Set();
  }

  /** @returns {string[]} */
  get labels() {
    return [...this.#labels];
  }

  /** Turn `label` on. @param {string} label */
  addLabel(label) {
    this.#labels.add(label);
  }

  /** Turn `label` off if it is on, and otherwise on. @param {string} label */
  toggleLabel(label) {
    if (!this.#labels.delete(label)) this.addLabel(label);
  }

  /** Return whether the labels or events differ from `baseState`. */
  hasEdits() {
    return JSON.stringify(this.labels.toSorted()) !== JSON.stringify(this.baseState.labels.toSorted());
  }

  /** @returns {import("./api.js").EventTuple[]} */
  serializeEvents() {
    return this.events.map(({ start, end, label }) => [start, end, label]);
  }
}

/** The events of an events item. Its labels are those of its events. */
export class EventDraft extends Draft {
  /** @type {DraftEvent[]} */
  events = this.baseState.events.map(([start, end, label]) => ({ start, end, label }));
  /** The events of labels that were turned off, so that turning one on restores them. */
  #removedEvents = new Map();

  get labels() {
    return [...new Set(this.events.map((event) => event.label))];
  }

  /** Relabel the selected event. With no selection, ensure that `label` has an event. */
  addLabel(label) {
    if (this.selectedEvent) {
      this.selectedEvent.label = label;
    } else if (!this.labels.includes(label) && this.item.end != null) {
      const itemEvent = { start: this.item.start ?? 0, end: this.item.end, label };
      this.events.push(...(this.#removedEvents.get(label) ?? [itemEvent]));
    }
  }

  /** Relabel the selected event. With no selection, turn all events of `label` off or on. */
  toggleLabel(label) {
    if (this.selectedEvent || !this.labels.includes(label)) return this.addLabel(label);
    this.#removedEvents.set(label, this.events.filter((event) => event.label === label));
    this.events = this.events.filter((event) => event.label !== label);
  }

  hasEdits() {
    return JSON.stringify(this.serializeEvents()) !== JSON.stringify(this.baseState.events);
  }

  /** Return the events in time order. */
  sortEvents() {
    return this.events.toSorted((first, second) => first.start - second.start);
  }

  /**
   * Add an event, and select it.
   * @param {number} start
   * @param {number} end
   * @param {string} label
   */
  addEvent(start, end, label) {
    this.selectedEvent = { start: roundToMilliseconds(start), end: roundToMilliseconds(end), label };
    this.events.push(this.selectedEvent);
  }

  /** Delete the selected event, if there is one. */
  deleteSelectedEvent() {
    this.events = this.events.filter((event) => event !== this.selectedEvent);
    this.selectedEvent = null;
  }

  /** Select the next event in time, or the previous one if `step` is -1. @param {1 | -1} step */
  selectAdjacentEvent(step) {
    const events = this.sortEvents();
    const index = this.selectedEvent ? events.indexOf(this.selectedEvent) + step : Math.min(step, 0);
    this.selectedEvent = events.at(index % events.length) ?? null;
  }

  /**
   * Change the selected event's times, unless it would be shorter than `MIN_EVENT_SECONDS`.
   * @param {{start?: number, end?: number}} times An omitted edge keeps its exact time.
   */
  retimeSelectedEvent(times) {
    const start = times.start == null ? this.selectedEvent.start : roundToMilliseconds(times.start);
    const end = times.end == null ? this.selectedEvent.end : roundToMilliseconds(times.end);
    if (end - start >= MIN_EVENT_SECONDS) Object.assign(this.selectedEvent, { start, end });
  }
}
