// The list of slides, grouped by case. Ids are set only as text, never as HTML.

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

const createBadge = (className, text) => createElement("span", `badge ${className}`, text);

export const formatReading = (reading) => (reading === "0" ? "Benign" : `Group ${reading}`);

// Only a benign or cancer verdict can be confirmed. An uncertain slide has only a suggestion.
export function getConfirmableGrade({ verdict, grade }) {
  return verdict === "benign" || verdict === "cancer" ? String(grade) : null;
}

// A slide is { row, draft, button }: the server's row, the reader's unsaved grade, and its element.
export class Worklist {
  slides = [];
  current = null;
  #slidesByName = new Map();
  #headings = new Map();
  #layoutKey = null;
  #query = "";

  constructor(elements, onSelect) {
    this.elements = elements;
    this.onSelect = onSelect;
  }

  // Slide objects are kept across updates, and only the elements that changed are rendered.
  update(rows, cases) {
    const previous = this.#slidesByName;
    this.slides = rows.map((row) => previous.get(row.name) ?? this.#createSlide());
    this.#slidesByName = new Map(rows.map((row, index) => [row.name, this.slides[index]]));
    rows.forEach((row, index) => this.#setRow(this.slides[index], row));
    for (const heading of cases) this.updateCase(heading);
    const layoutKey = JSON.stringify(rows.map((row) => [row.name, row.case]));
    if (layoutKey !== this.#layoutKey) this.#renderGroups();
    this.#layoutKey = layoutKey;
    this.#renderProgress();
  }

  updateSlide(slide, row) {
    this.#setRow(slide, row);
    this.#renderProgress();
  }

  updateCase(heading) {
    const element = this.#getHeading(heading.id);
    if (element.renderedKey === JSON.stringify(heading)) return;
    element.renderedKey = JSON.stringify(heading);
    const createLine = (...children) => createElement("span", "line", ...children);
    const { id, headline, badge, reading, readingBadge, readCount, slideCount, missing } = heading;
    const lines = [createElement("b", "id", id)];
    if (headline) lines.push(createLine("Model", createBadge(badge, headline)));
    if (reading) lines.push(createLine("You", createBadge(readingBadge, reading)));
    lines.push(createLine(`${readCount} of ${slideCount} read`));
    if (missing.length) lines.push(createElement("span", "id missing", `Missing: ${missing.join(", ")}`));
    else if (heading.isIncomplete) lines.push(createElement("span", "id missing", "Not every slide was graded"));
    element.replaceChildren(...lines);
  }

  renderSlide({ row, draft, button }) {
    // The badge already says "Uncertain", "Not graded" or the grade group.
    const triage = getConfirmableGrade(row) === null || row.triage === "cancer" ? "" : row.triage;
    const state = createElement("span", row.review ? "state" : "state cleared", triage);
    if (draft) {
      Object.assign(state, { className: "state unsaved", textContent: "Not saved" });
    } else if (row.reading !== null) {
      const isConfirmed = row.reading === getConfirmableGrade(row);
      Object.assign(state, { className: "state read", textContent: isConfirmed ? "✓ Confirmed" : `You: ${formatReading(row.reading)}` });
    }
    const badges = row.headline ? [createBadge(row.badge, row.headline)] : [];
    button.replaceChildren(createElement("span", "id", row.id), createElement("span", "line", ...badges, state));
  }

  // Only the current slide is focusable, so that Tab passes a long list in one step.
  selectSlide(slide) {
    if (this.current) Object.assign(this.current.button, { ariaCurrent: "false", tabIndex: -1 });
    Object.assign(slide.button, { ariaCurrent: "true", tabIndex: 0 });
    if (innerWidth > 600) slide.button.scrollIntoView({ block: "nearest" });
    this.current = slide;
  }

  getAdjacentSlide(offset) {
    const slides = this.getVisibleSlides();
    return slides[slides.indexOf(this.current) + offset];
  }

  getVisibleSlides() {
    return this.slides.filter((slide) => !slide.button.hidden);
  }

  // Returns every slide id and case id, in lower case.
  getIds() {
    return this.slides.flatMap(({ row }) => [row.id.toLowerCase(), row.case.toLowerCase()]);
  }

  // A query that is a whole id lists only that slide or case, so "Case-1" does not list Case-10.
  applyFilter(query) {
    const text = (this.#query = query.trim().toLowerCase());
    const isWholeId = text !== "" && this.getIds().includes(text);
    const isMatch = (id) => (isWholeId ? id.toLowerCase() === text : id.toLowerCase().includes(text));
    const visibleGroups = new Set();
    for (const { row, button } of this.slides) {
      button.hidden = !isMatch(row.id) && !isMatch(row.case);
      if (!button.hidden) visibleGroups.add(button.parentElement);
    }
    for (const group of this.elements.list.children) group.hidden = !visibleGroups.has(group);
    const message = text ? `No slide or case matches “${text}”.` : "No slide has been graded yet.";
    Object.assign(this.elements.empty, { textContent: message, hidden: visibleGroups.size > 0 });
  }

  #createSlide() {
    const slide = { row: null, draft: null, button: createElement("button", "") };
    Object.assign(slide.button, { tabIndex: -1, onclick: () => this.onSelect(slide) });
    return slide;
  }

  #setRow(slide, row) {
    if (JSON.stringify(slide.row) === JSON.stringify(row)) return;
    slide.row = row;
    this.renderSlide(slide);
  }

  #getHeading(caseId) {
    if (!this.#headings.has(caseId)) this.#headings.set(caseId, createElement("div", "heading"));
    return this.#headings.get(caseId);
  }

  #renderGroups() {
    const { list } = this.elements;
    const { scrollTop } = list;
    const groups = document.createDocumentFragment();
    this.slides.forEach(({ row, button }, index) => {
      if (!row.case) groups.append(createElement("li", ""));
      else if (row.case !== this.slides[index - 1]?.row.case) groups.append(createElement("li", "", this.#getHeading(row.case)));
      groups.lastChild.append(button);
    });
    list.replaceChildren(groups);
    this.applyFilter(this.#query);
    list.scrollTop = scrollTop;
  }

  #renderProgress() {
    const readCount = this.slides.filter(({ row }) => row.reading !== null).length;
    this.elements.progress.textContent = `${readCount} of ${this.slides.length} read`;
  }
}
