// Distinguishes an id that is typed outside the search box from a sequence of shortcuts.

const MAX_PAUSE_MILLISECONDS = 2000;

export class TypingDetector {
  #text = "";
  #lastKeyTime = 0;

  constructor(getIds) {
    this.getIds = getIds;
  }

  reset() {
    this.#text = "";
  }

  // Records a printable key, and returns the search query if the recent keys are text, else null.
  addKey({ key, timeStamp }, isShortcut) {
    if (timeStamp - this.#lastKeyTime > MAX_PAUSE_MILLISECONDS) this.reset();
    this.#lastKeyTime = timeStamp;
    this.#text = (this.#text + key).slice(-64);
    if (isShortcut && !/\d[+-]?\d$/.test(this.#text)) return null;
    const prefix = this.#findSuffix((id, text) => id.startsWith(text));
    // Two digits that begin no id are a grade and its replacement. "3+4" is never a grade group.
    if (isShortcut && !(prefix?.length > 1) && !/(\d{3}|\d[+-]\d)$/.test(this.#text)) return null;
    return (isShortcut && prefix?.length < 2 ? null : prefix) ?? this.#text;
  }

  // Returns the id that the recent keys spell, such as "p3", or null. One digit is a grade.
  findTypedId() {
    const id = this.#findSuffix((other, text) => other === text);
    return id?.length > 1 ? id : null;
  }

  #findSuffix(isMatch) {
    const ids = this.getIds();
    const suffixes = Array.from(this.#text, (_, start) => this.#text.slice(start));
    return suffixes.find((suffix) => ids.some((id) => isMatch(id, suffix.toLowerCase())));
  }
}
