/** @file One tab's view of the review: the table's state, the drafts and the undo history. */

import { requestJson, StaleDecisionError } from "./api.js";
import { Draft, EventDraft } from "./draft.js";
import { LabelKeys } from "./label-keys.js";

const RECENT_LABEL_COUNT = 5;
const ACTION_BY_DECISION = { accepted: "label", corrected: "label", discarded: "discard", skipped: "skip" };

export class Session {
  /** @type {Draft} The draft of the displayed item. */
  draft;
  /** @type {string[]} The labels that this tab saved last, newest first. */
  recentLabels = [];
  /** @type {Map<number, Draft>} Drafts with unsaved edits, by item index. */
  #editedDrafts = new Map();
  /** @type {object[]} For each decision of this tab, the request that reverts it. */
  #undoRequests = [];
  #initialState;

  /** Fetch the listing and the state, and return a session on the first undecided item. */
  static async load() {
    return new Session(...(await Promise.all([requestJson("listing"), requestJson("state")])));
  }

  constructor(listing, state) {
    this.listing = listing;
    this.state = this.#initialState = state;
    this.labelKeys = new LabelKeys(state.classes, listing.items);
    this.openItem(this.listUndecidedAfter(-1)[0] ?? 0);
  }

  /** Return the undecided items' indices, cyclically after `itemIndex`. @param {number} itemIndex */
  listUndecidedAfter(itemIndex) {
    const { items } = this.state;
    return items.map((_, step) => (itemIndex + 1 + step) % items.length).filter((index) => !items[index].decision);
  }

  /**
   * Make an item current, and keep the unsaved edits of the previous one.
   * @param {number} requestedIndex Is clamped to the list.
   */
  openItem(requestedIndex) {
    if (this.draft?.hasEdits() || this.draft?.typedText) this.#editedDrafts.set(this.draft.itemIndex, this.draft);
    const itemIndex = Math.max(0, Math.min(requestedIndex, this.listing.items.length - 1));
    const DraftClass = this.listing.is_timed ? EventDraft : Draft;
    this.draft =
      this.#editedDrafts.get(itemIndex) ??
      new DraftClass(itemIndex, this.listing.items[itemIndex], this.state.items[itemIndex]);
    this.#editedDrafts.delete(itemIndex);
  }

  /** Return the indices of the items with unsaved edits, except the current one. */
  listEditedItems() {
    return [...this.#editedDrafts.keys()];
  }

  /**
   * Fetch the table's state. The draft keeps the revision that the reviewer saw: otherwise the
   * click that focuses a window could overwrite a decision that it had no time to display.
   */
  async refreshState() {
    this.#setState(await requestJson("state"));
  }

  /**
   * Save a decision on the current item, and open the next undecided one.
   * @param {"label" | "skip" | "discard"} action
   * @param {string[]} [labels]
   */
  async saveDecision(action, labels = this.draft.labels) {
    const { itemIndex, baseState, offeredLabels } = this.draft;
    // Skipping an item that has a decision leaves that decision in place.
    if (action !== "skip" || !baseState.decision) {
      await this.#sendDecision({
        item: itemIndex,
        revision: baseState.revision,
        action,
        labels,
        events: this.draft.serializeEvents(),
        offered_labels: [...offeredLabels],
      });
      this.#undoRequests.push({
        item: itemIndex,
        revision: this.state.items[itemIndex].revision,
        action: ACTION_BY_DECISION[baseState.decision],
        labels: baseState.labels,
        events: baseState.events,
        offered_labels: baseState.complete_for,
      });
      if (action === "label") {
        this.recentLabels = [...new Set([...labels, ...this.recentLabels])].slice(0, RECENT_LABEL_COUNT);
      }
    }
    this.#resetDraft(itemIndex);
    this.openItem(this.listUndecidedAfter(itemIndex)[0] ?? itemIndex);
  }

  /**
   * Return the request that Undo would send, if any. After this tab's own decisions come those
   * from before the page was loaded, and never one that another tab has made since.
   */
  getUndoRequest() {
    if (this.#undoRequests.length) return this.#undoRequests.at(-1);
    const itemIndex = this.state.last_decided_index;
    const initialItem = this.#initialState.items[itemIndex];
    if (!initialItem?.decision || initialItem.revision !== this.state.items[itemIndex].revision) return undefined;
    return { item: itemIndex, revision: initialItem.revision };
  }

  /** Revert the last decision, and open its item. */
  async undoDecision() {
    const request = this.getUndoRequest();
    if (!request) return;
    await this.#sendDecision(request);
    this.#undoRequests.pop();
    this.#resetDraft(request.item);
  }

  /** Send `request`. If it is stale, open its item in the current state, and rethrow. */
  async #sendDecision(request) {
    try {
      this.#setState(await requestJson("answer", request));
    } catch (error) {
      if (error instanceof StaleDecisionError) {
        await this.refreshState();
        this.#undoRequests = this.#undoRequests.filter(({ item }) => item !== request.item);
        this.#resetDraft(request.item);
      }
      throw error;
    }
  }

  #setState(state) {
    this.state = state;
    this.labelKeys.assignUnusedKeys(state.classes);
  }

  /** Discard an item's unsaved edits, and open it. */
  #resetDraft(itemIndex) {
    if (this.draft.itemIndex === itemIndex) this.draft = undefined;
    this.#editedDrafts.delete(itemIndex);
    this.openItem(itemIndex);
  }
}
