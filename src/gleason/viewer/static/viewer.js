// The viewer's controller: connects the worklist, the stage, the reading form and the keyboard.

import { Stage } from "./stage.js";
import { TypingDetector } from "./typing.js";
import { Worklist, formatReading, getConfirmableGrade } from "./worklist.js";

const POLL_MILLISECONDS = 1500;
// `c` waits this long for a further key, because it may be the first letter of an id.
const CONFIRM_DELAY_MILLISECONDS = 1000;
const IGNORED_KEY_MESSAGE = "You pressed a grade before this slide had loaded. It was not saved.";

const getElement = (id) => document.getElementById(id);
const queryPanel = (selector) => [...getElement("panel").querySelectorAll(selector)];
const getSlideUrl = (slide) => `slides/${slide.row.name}/`;
const form = getElement("reading");
const filter = getElement("filter");

export const stage = new Stage(getElement("slide"), getElement("scale"), reportTileError);
const worklist = new Worklist(
  { list: getElement("worklist"), progress: getElement("progress"), empty: getElement("empty") },
  openSlide,
);
const typing = new TypingDetector(() => worklist.getIds());
// The displayed slide's data. It is null during loading, so that no key grades an unseen slide.
let displayed = null;
let hasIgnoredKey = false;
let loadCount = 0;
let version = null;
let confirmTimer = null;
// Changes and worklist updates run in sequence, so that no response replaces a later one.
let requestQueue = Promise.resolve();
// The changes that have been requested and not yet answered, oldest first.
const pendingChanges = [];

const enqueueTask = (task) => (requestQueue = requestQueue.then(task));
const fetchJson = async (url, method) => (await sendRequest(url, method)).json();
const setText = (id, text) => Object.assign(getElement(id), { textContent: text, hidden: !text });
const showProblem = (text) => setText("problem", text);

async function sendRequest(url, method = "GET") {
  const response = await fetch(url, { method }).catch(() => {
    throw new Error("The viewer has stopped. Run `gleason view` again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function reportTileError(url) {
  if (!displayed || !url.startsWith(getSlideUrl(displayed.slide)) || !getElement("problem").hidden) return;
  showProblem("Part of this slide cannot be shown.");
  const requested = displayed;
  sendRequest(url).catch((error) => displayed === requested && showProblem(error.message));
}

async function synchroniseWorklist() {
  try {
    const latestVersion = await fetchJson("version");
    if (latestVersion === version) return;
    const [rows, summary] = await Promise.all([fetchJson("worklist"), fetchJson("summary")]);
    const previousRow = worklist.current?.row;
    version = latestVersion;
    worklist.update(rows, summary.cases);
    setText("notice", summary.problem || summary.warning);
    setText("agreement", summary.agreement);
    if (!worklist.current) {
      openSlide(worklist.slides.find(({ row }) => `#${row.name}` === location.hash) ?? worklist.slides[0]);
    } else if (displayed) {
      if (worklist.current.row !== previousRow) renderReading();
      loadSlide(worklist.current);
    }
  } catch (error) {
    version = null;
    setText("notice", error.message);
  }
}

async function pollServer() {
  await enqueueTask(synchroniseWorklist);
  setTimeout(pollServer, POLL_MILLISECONDS);
}

function openSlide(slide) {
  if (!slide || slide === displayed?.slide) return;
  if (confirmTimer) saveDraft();
  if (displayed?.slide.draft) {
    return showSaveStatus(`${formatReading(displayed.slide.draft.grade)} is not saved. Enter saves it; Esc discards it.`, true);
  }
  worklist.selectSlide(slide);
  history.replaceState(null, "", `#${slide.row.name}`);
  displayed = null;
  form.hidden = getElement("report").hidden = true;
  getElement("panel").replaceChildren();
  stage.clearImage();
  showProblem("");
  loadSlide(slide);
}

// Also updates the displayed slide. Its position and zoom are kept unless its tissue changed.
async function loadSlide(slide) {
  const loadNumber = ++loadCount;
  try {
    const data = await fetchJson(getSlideUrl(slide));
    if (loadNumber === loadCount) await displaySlide({ ...data, slide });
  } catch (error) {
    if (loadNumber === loadCount) showProblem(error.message);
  }
}

async function displaySlide(data) {
  const previous = displayed;
  const isNewImage = !previous || previous.digest !== data.digest || !previous.image !== !data.image;
  const isNewPanel = isNewImage || previous.panel !== data.panel;
  if (previous?.readings.html !== data.readings.html) getElement("readings").innerHTML = data.readings.html;
  if (previous && isNewImage) setDraft(null);
  displayed = Object.assign(isNewPanel ? { hotspotIndex: -1 } : previous, data);
  const current = displayed;
  renderReading();
  if (!isNewPanel) return;
  document.title = `${data.id} · gleason`;
  getElement("panel").innerHTML = data.panel; // The server has escaped it.
  Object.assign(getElement("report"), { href: `${getSlideUrl(data.slide)}report`, hidden: data.verdict === "hidden" });
  showProblem(data.problem || (hasIgnoredKey ? IGNORED_KEY_MESSAGE : ""));
  hasIgnoredKey = false;
  if (isNewImage) {
    stage.clearImage();
    if (data.image) await stage.openImage(getSlideUrl(data.slide), data.image);
  }
  if (displayed !== current) return;
  if (queryPanel("[name=layer]").length) await stage.showLayer(0);
  else stage.removeLayers();
}

// Returns the slide's reading as it will be once the pending changes have been saved.
function getLatestReading(slide) {
  const change = pendingChanges.findLast((other) => other.slide === slide && other.grade !== undefined);
  return change ? change.grade : slide.row.reading;
}

function renderReading() {
  const { slide } = displayed;
  const reading = getLatestReading(slide);
  form.reset();
  form.elements.grade.value = slide.draft?.grade ?? reading;
  form.hidden = false;
  getElement("save").disabled = !slide.draft;
  getElement("confirm").disabled = getConfirmableGrade(displayed) === null;
  getElement("undo").disabled = !displayed.readings.canUndo;
  getElement("withdraw").disabled = reading === null;
  if (slide.error) showSaveStatus(slide.error, true);
  else if (confirmTimer || (!slide.draft && pendingChanges.some((change) => change.slide === slide))) showSaveStatus("Saving…");
  else if (slide.draft) showSaveStatus(`Not saved yet: press Enter${reading === null ? "" : ` to replace ${formatReading(reading)}`}.`);
  else showSaveStatus(reading === null ? "Not read yet." : "Saved in corrections.csv.");
}

function showSaveStatus(text, isError = false) {
  getElement("saved").textContent = text;
  getElement("saved").classList.toggle("failed", isError);
}

// A draft remembers the reading that it replaces, so that the server can detect another window's.
function setDraft(grade) {
  const { slide } = displayed;
  if (getElement("problem").textContent === IGNORED_KEY_MESSAGE) showProblem("");
  clearTimeout(confirmTimer);
  confirmTimer = slide.error = null;
  slide.draft = grade === null ? null : { expected: getLatestReading(slide), ...slide.draft, grade };
  worklist.renderSlide(slide);
  renderReading();
}

function saveDraft() {
  const { draft } = displayed.slide;
  if (draft) changeReading("PUT", `reading/${draft.grade}`, draft);
}

// `grade` is the resulting reading: null for a withdrawal, and undefined for an undo.
function changeReading(method, path, { grade, expected }) {
  const { slide, digest } = displayed;
  const change = { slide, grade };
  const followsUndo = pendingChanges.some((other) => other.slide === slide && other.grade === undefined);
  pendingChanges.push(change);
  setDraft(null);
  enqueueTask(async () => {
    const query = new URLSearchParams({ digest: digest ?? "", expected: (followsUndo ? slide.row.reading : expected) ?? "none" });
    try {
      const response = await fetchJson(`${getSlideUrl(slide)}${path}?${query}`, method);
      worklist.updateSlide(slide, response.slide);
      if (response.case) worklist.updateCase(response.case);
    } catch (error) {
      await synchroniseWorklist();
      slide.error = `${slide.row.id} was not saved. ${error.message}`;
      if (grade && slide.row.digest === digest) {
        slide.draft = { grade: slide.draft?.grade ?? grade, expected: slide.row.reading };
        slide.error += " Enter saves your grade; Esc discards it.";
      }
      worklist.renderSlide(slide);
      if (displayed?.slide !== slide) alert(slide.error);
    }
    pendingChanges.shift();
    if (displayed?.slide !== slide) return;
    renderReading();
    loadSlide(slide);
  });
}

// Replacing a reading, or an unsaved grade, with the model's grade also requires Enter.
function confirmGrade(delay) {
  const grade = getConfirmableGrade(displayed);
  if (grade === null) return showSaveStatus("There is no grade to confirm. Press 0 to 5, then Enter.");
  const replaced = displayed.slide.draft?.grade ?? getLatestReading(displayed.slide);
  setDraft(grade);
  if (replaced !== null && replaced !== grade) return;
  confirmTimer = setTimeout(saveDraft, delay);
  renderReading();
}

function undoChange() {
  if (displayed.slide.draft) setDraft(null);
  else changeReading("POST", "undo", { expected: getLatestReading(displayed.slide) });
}

function searchTypedText(query) {
  if (displayed?.slide.draft) setDraft(null);
  filter.value = query;
  filter.focus();
  worklist.applyFilter(query);
}

function clearSearch() {
  filter.value = "";
  worklist.applyFilter("");
}

function openFirstMatch() {
  const [slide] = worklist.getVisibleSlides();
  if (!slide) return;
  openSlide(slide);
  filter.blur();
}

function selectHotspot(index) {
  const { spots } = displayed;
  if (!spots.length) return;
  const hotspotIndex = (displayed.hotspotIndex = (index + spots.length) % spots.length);
  queryPanel(".hotspots button").forEach((button, buttonIndex) => (button.ariaCurrent = buttonIndex === hotspotIndex));
  stage.zoomToHotspot(spots[hotspotIndex]);
}

function selectNextLayer() {
  const inputs = queryPanel("[name=layer]");
  inputs[(inputs.findIndex((input) => input.checked) + 1) % inputs.length]?.click();
}

function applyOpacity(steps = 0) {
  getElement("opacity").stepUp(steps);
  stage.setOpacity(getElement("overlay").checked ? getElement("opacity").valueAsNumber : 0);
}

const GLOBAL_KEYS = {
  j: () => openSlide(worklist.getAdjacentSlide(1)),
  k: () => openSlide(worklist.getAdjacentSlide(-1)),
  "/": () => (filter.focus(), filter.select()),
  "?": () => getElement("keys").showModal(),
  Escape: () => (displayed?.slide.draft ? setDraft(null) : clearSearch()),
};
const SLIDE_KEYS = {
  n: () => selectHotspot(displayed.hotspotIndex + 1),
  p: () => selectHotspot(Math.max(displayed.hotspotIndex, 0) - 1),
  ArrowLeft: () => stage.panBy(-1, 0),
  ArrowRight: () => stage.panBy(1, 0),
  ArrowUp: () => stage.panBy(0, -1),
  ArrowDown: () => stage.panBy(0, 1),
  "+": () => stage.zoomBy(2),
  "=": () => stage.zoomBy(2),
  "-": () => stage.zoomBy(0.5),
  f: () => stage.fitTissue(),
  z: () => stage.zoomToFullResolution(),
  o: () => getElement("overlay").click(),
  m: selectNextLayer,
  "[": () => applyOpacity(-2),
  "]": () => applyOpacity(2),
  c: () => confirmGrade(CONFIRM_DELAY_MILLISECONDS),
  ...Object.fromEntries([..."012345"].map((grade) => [grade, () => setDraft(grade)])),
};

function handleSearchKey(event) {
  if (event.key === "Enter") openFirstMatch();
  if (event.key !== "Escape") return;
  clearSearch();
  filter.blur();
}

// Enter saves the draft wherever the focus is, unless the keys before it spelled an id.
function handleEnter(event) {
  const typedId = typing.findTypedId();
  typing.reset();
  if (!typedId && !displayed?.slide.draft) return;
  event.preventDefault();
  if (!typedId) return saveDraft();
  searchTypedText(typedId);
  openFirstMatch();
}

function handleKey(event) {
  const { key, target } = event;
  const isUndo = (event.ctrlKey || event.metaKey) && key === "z";
  const hasModifier = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (getElement("keys").open || (hasModifier && !isUndo)) return;
  if (target === filter || key === "Escape") typing.reset();
  if (target === filter) return handleSearchKey(event);
  if (key === "Enter") return handleEnter(event);
  if (key.startsWith("Arrow") && target.matches("[type=range], [name=layer]")) return;
  if (event.repeat && (isUndo || /^[c\d]$/.test(key))) return event.preventDefault();
  const action = isUndo ? undoChange : (GLOBAL_KEYS[key] ?? SLIDE_KEYS[key]);
  const query = /^\S$/u.test(key) && !isUndo ? typing.addKey(event, Boolean(action)) : null;
  if (query === null && !action) return;
  event.preventDefault();
  if (query !== null) searchTypedText(query);
  else if (displayed || GLOBAL_KEYS[key]) action();
  else if (/^[c\d]$/.test(key)) hasIgnoredKey = true;
}

addEventListener("keydown", handleKey, { capture: true });
addEventListener("pointerdown", () => typing.reset(), { capture: true });
// A clicked button gives up the focus, so that a later Enter or Space does not repeat it.
addEventListener("click", ({ target, detail }) => detail && target.closest("button")?.blur());
addEventListener("beforeunload", (event) => {
  if (pendingChanges.length || worklist.slides.some((slide) => slide.draft)) event.preventDefault();
});
getElement("overlay").onchange = getElement("opacity").oninput = () => applyOpacity();
getElement("zoom-in").onclick = SLIDE_KEYS["+"];
getElement("zoom-out").onclick = SLIDE_KEYS["-"];
getElement("fit").onclick = SLIDE_KEYS.f;
getElement("full").onclick = SLIDE_KEYS.z;
getElement("help").onclick = GLOBAL_KEYS["?"];
filter.oninput = () => worklist.applyFilter(filter.value);
getElement("panel").onchange = ({ target }) => stage.showLayer(target.value);
getElement("panel").onclick = ({ target }) => {
  const button = target.closest(".hotspots button");
  if (button) selectHotspot(Number(button.value));
};
getElement("confirm").onclick = () => confirmGrade(0);
getElement("undo").onclick = undoChange;
getElement("withdraw").onclick = () => {
  changeReading("DELETE", "reading", { grade: null, expected: getLatestReading(displayed.slide) });
};
form.onchange = () => setDraft(form.elements.grade.value);
form.onsubmit = (event) => {
  event.preventDefault();
  saveDraft();
};

applyOpacity();
pollServer();
