/** @file Assigns labels to the number keys, and chooses the labels that have a button. */

const NUMBER_KEY_COUNT = 9;
const MAX_BUTTON_COUNT = 24;

/** The labels of the keys 1 to 9. A key never changes its label while the page is open. */
export class LabelKeys {
  /**
   * Assign the keys to the classes that `items` mention most often, in the order of `classes`.
   * @param {string[]} classes
   * @param {import("./api.js").ListedItem[]} items
   */
  constructor(classes, items) {
    const mentions = items.flatMap((item) => [...(item.given_labels ?? []), ...item.predicted_labels]);
    const mentionsByLabel = Map.groupBy(mentions, (label) => label);
    const countMentions = (label) => mentionsByLabel.get(label)?.length ?? 0;
    const rankedClasses = classes.toSorted((first, second) => countMentions(second) - countMentions(first));
    const frequentClasses = rankedClasses.slice(0, NUMBER_KEY_COUNT);
    this.labels = classes.filter((label) => frequentClasses.includes(label));
  }

  /** Assign the unused keys to the new labels in `classes`. @param {string[]} classes */
  assignUnusedKeys(classes) {
    this.labels = [...new Set([...this.labels, ...classes])].slice(0, NUMBER_KEY_COUNT);
  }

  /**
   * Return the labels that have a button: those with a key, then all others if they fit, and
   * otherwise only those that concern this item or were used last.
   * @param {import("./draft.js").Draft} draft
   * @param {string[]} classes
   * @param {string[]} recentLabels
   */
  listButtonLabels(draft, classes, recentLabels) {
    const { given_labels, predicted_labels } = draft.item;
    const generalLabels = classes.length <= MAX_BUTTON_COUNT ? classes : recentLabels;
    const itemLabels = [...(given_labels ?? []), ...predicted_labels, ...draft.labels];
    return [...new Set([...this.labels, ...draft.offeredLabels, ...generalLabels, ...itemLabels])];
  }
}
