/** Create the page's components, connect its controls, and poll the server. */

/**
 * @import {Command} from "./command_history.js"
 * @import {ImageAnnotations, ServerState, TaskType} from "./types.js"
 */
import { ApiError, callApi, NO_RESPONSE_STATUS, sleep } from "./api_client.js";
import { BoxTool } from "./box_tool.js";
import { ClassCommands } from "./class_commands.js";
import { ClassList } from "./class_list.js";
import { CommandHistory, DocumentCommand } from "./command_history.js";
import { renderCountPanel } from "./count_panel.js";
import { addSubmitHandler, getDialog, getElement, setText, showToast } from "./dom.js";
import { computeBoundingBox } from "./geometry.js";
import { ImageList } from "./image_list.js";
import { installKeyboardShortcuts } from "./keyboard.js";
import { ReviewPanel } from "./review.js";
import { SceneTool, SHAPE_TYPES } from "./scene_tool.js";
import { LabelingSession } from "./session.js";
import { renderStatusBar } from "./status_bar.js";
import { renderStatusPanel } from "./status_panel.js";
import {
  documentEvents,
  findChangedItems,
  findSaveError,
  SyncedDocument,
  unsavedDocuments,
  waitUntilSaved,
} from "./sync.js";
import { renderHistoryButtons, renderLabelButtons } from "./toolbar.js";
import { Viewport } from "./viewport.js";

const POLL_INTERVAL_MS = 250;
const POLL_TIMEOUT_MS = 5000; // After this long without a response, the connection counts as lost.
const ZOOM_BUTTON_FACTOR = 1.5;
const VIEWS = ["label", "review", "count"];
const SCENE_ENDPOINTS = { get: "get_scene_draft", save: "save_scene_draft" };
const HELP_SEEN_STORAGE_KEY = "guided"; // Users' browsers already store this key.

const [initialState, sceneDraft] = await Promise.all([
  callApi("get_state", { cursor: null }),
  callApi(SCENE_ENDPOINTS.get),
]).catch((error) => {
  setText(getElement("placeholder"), `${error.message} Reload the page to try again.`);
  throw error;
});
/** @type {ServerState} */
let serverState = initialState;
let connectionError = "";
let activeView = "label";
let refreshQueue = Promise.resolve();

const viewport = new Viewport(
  /** @type {HTMLCanvasElement} */ (document.getElementById("canvas")),
  /** @type {HTMLImageElement} */ (document.getElementById("image")),
);
const history = new CommandHistory(revealCommand, renderPage);
const classCommands = new ClassCommands(history, refreshState);
/** @type {ClassList} */
const classList = new ClassList(classCommands, (classId) => {
  closeMenu();
  boxTool.setSelectedBoxClass(classId);
});
const imageList = new ImageList((key) => {
  closeMenu();
  session.openImage(key);
});
/** @type {BoxTool} */
const boxTool = new BoxTool(viewport, classList, history, renderPage);
const sceneDocument = new SyncedDocument(SCENE_ENDPOINTS, sceneDraft);
const sceneTool = new SceneTool(viewport, sceneDocument, history, renderPage);
/** @type {LabelingSession} */
const session = new LabelingSession(viewport, boxTool, imageList, history);
const reviewPanel = new ReviewPanel(classList, async (item) => {
  if (!(await session.openImage(item.key))) return;
  showView("label");
  boxTool.showReviewItem(item);
  getElement("canvas").focus();
});

/** Close the side panel, which covers the image in a narrow window. */
function closeMenu() {
  document.body.classList.remove("menu-open");
}

function getActiveTool() {
  return viewport.tool === sceneTool ? sceneTool : boxTool;
}

function renderPage() {
  boxTool.updateDerivedState();
  renderSaveStatus();
  renderHistoryButtons(history);
  renderLabelButtons(boxTool, serverState.model_version > 0);
  getElement("delete").disabled = !getActiveTool().hasSelection;
  getElement("refresh-suggestions").hidden =
    !session.hasNewerSuggestions || boxTool.annotations.is_finished;
  getElement("view-count").hidden = !serverState.video_count;
  renderStatusBar(serverState, sceneTool.shapeType);
  renderStatusPanel(serverState);
  renderCountPanel(sceneTool, serverState);
  if (activeView === "review") reviewPanel.render(serverState);
  viewport.requestRedraw();
}

function renderSaveStatus() {
  const error = connectionError || findSaveError();
  let status = "Saved";
  if (unsavedDocuments.size || history.isBusy) status = error ? "Not saved" : "Saving…";
  setText(getElement("save-status"), status);
  getElement("save-status").title = serverState.label_path;
  const alert = getElement("save-alert");
  alert.hidden = !error;
  setText(alert, `${error} Keep this page open: it keeps your edits, and keeps trying.`);
}

/** @param {ServerState} newState */
async function applyServerState(newState) {
  const listClassIds = () => classList.classes.map(({ id }) => id).join();
  const previousClassIds = listClassIds();
  classCommands.trackClasses(newState.classes);
  classList.setClasses(newState.classes, newState.stopping_status.box_counts);
  imageList.updateImages(newState.changed_images);
  await session.applyServerState(newState);
  await sceneDocument.pullChanges(newState.scene_revision);
  serverState = newState;
  if (newState.changed_images.some(({ revision }) => revision)) reviewPanel.markLabelsChanged();
  // A merge, or its undo, changes the class IDs of the suggestions.
  if (listClassIds() !== previousClassIds && session.imageKey) await session.refreshSuggestions();
}

/** Fetch and apply the server's state. Calls run one at a time, since each advances the cursor. */
function refreshState() {
  refreshQueue = refreshQueue.then(async () => {
    try {
      const request = { cursor: serverState.cursor };
      await applyServerState(await callApi("get_state", request, POLL_TIMEOUT_MS));
      connectionError = "";
    } catch (error) {
      if (!(error instanceof ApiError)) {
        reportError(error);
      } else if (error.status === NO_RESPONSE_STATUS) {
        connectionError = `${error.message} Is it still running?`;
      } else {
        connectionError = error.message;
      }
    }
    renderPage();
  });
  return refreshQueue;
}

/** @param {string} newView One of `VIEWS`. */
function showView(newView) {
  viewport.cancelGesture();
  activeView = newView;
  document.body.dataset.view = newView;
  closeMenu();
  for (const view of VIEWS) getElement(`view-${view}`).ariaCurrent = `${view === newView}`;
  viewport.tool = { label: boxTool, count: sceneTool }[newView] ?? null;
  reviewPanel.invalidate();
  // A selection that is out of view must not receive edits.
  boxTool.clearSelection();
  sceneTool.clearSelection();
}

/**
 * Show the view, the image and the region that a command changes. Returns whether they are shown.
 * @param {Command} command
 */
async function revealCommand(command) {
  viewport.cancelGesture();
  if (!(command instanceof DocumentCommand)) {
    if (activeView === "count") showView("label"); // The other views list the classes.
    return true;
  }
  const { imageKey } = command.document;
  const { before, after } = command;
  if (imageKey && !(await session.revealImage(imageKey))) return false;
  const view = imageKey ? "label" : "count";
  if (view !== activeView) showView(view);
  if (imageKey) {
    closeMenu();
    const changedBoxes = findChangedItems(listBoxes(before), listBoxes(after));
    const regions = changedBoxes.map(({ xyxy }) => xyxy);
    if (regions.length) viewport.scrollBoxIntoView(computeBoundingBox(regions));
  } else {
    sceneTool.clearSelection();
    sceneTool.scrollShapesIntoView(findChangedItems(before.shapes, after.shapes));
  }
  return true;
}

/**
 * Return an image's labels and rejected suggestions.
 * @param {ImageAnnotations} annotations
 */
function listBoxes({ boxes, rejected_boxes }) {
  return [...boxes, ...rejected_boxes.map((xyxy) => ({ xyxy }))];
}

/**
 * Start Finish or Count once all edits are saved, since the task reads the labels from disk.
 * @param {TaskType} taskType
 */
async function startTask(taskType) {
  await waitUntilSaved();
  await refreshState();
  if (taskType === "count" && serverState.scene_error) {
    showToast(getElement("scene-error").textContent);
    return;
  }
  const isSingleVideo = taskType === "count" && getElement("current-video-only").checked;
  const key = isSingleVideo ? session.imageKey : null;
  await callApi("start_task", { task_type: taskType, key });
  await refreshState();
}

/** @param {{showShortcuts: boolean}} options */
function showHelp({ showShortcuts }) {
  const hasClasses = classList.classes.length > 0;
  getElement("initial-classes").hidden = hasClasses;
  getElement("shortcuts").toggleAttribute("open", showShortcuts);
  getDialog("help-dialog").showModal();
  if (hasClasses) getElement("start").focus();
}

async function submitHelpForm() {
  const classNames = getElement("initial-class-names").value.split(",");
  getDialog("help-dialog").close();
  getElement("initial-class-names").value = "";
  getElement("canvas").focus();
  localStorage.setItem(HELP_SEEN_STORAGE_KEY, "yes");
  for (const name of classNames) {
    if (name.trim()) await classCommands.addClass(name);
  }
}

function deleteSelection() {
  viewport.cancelGesture();
  getActiveTool().deleteSelection();
}

function installControlHandlers() {
  /** @type {Record<string, () => unknown>} */
  const actionsByButtonId = {
    menu: () => document.body.classList.toggle("menu-open"),
    help: () => showHelp({ showShortcuts: true }),
    undo: () => history.undo(),
    redo: () => history.redo(),
    delete: deleteSelection,
    accept: () => session.acceptSuggestions(),
    "refresh-review": () => showView("review"),
    "refresh-suggestions": () => session.refreshSuggestions(),
    skip: () => session.skipImage(),
    "mark-empty": () => session.finishImage({ isEmpty: true }),
    done: () => session.finishImage({ isEmpty: false }),
    reopen: () => boxTool.reopenImage(),
    finish: () => startTask("finish"),
    count: () => startTask("count"),
    cancel: () => callApi("cancel_task"),
    "zoom-in": () => viewport.zoomBy(ZOOM_BUTTON_FACTOR),
    "zoom-out": () => viewport.zoomBy(1 / ZOOM_BUTTON_FACTOR),
    "zoom-fit": () => viewport.fitImage(),
  };
  for (const view of VIEWS) actionsByButtonId[`view-${view}`] = () => showView(view);
  for (const shapeType of SHAPE_TYPES) {
    actionsByButtonId[`tool-${shapeType}`] = () => sceneTool.setShapeType(shapeType);
  }
  for (const [id, action] of Object.entries(actionsByButtonId)) getElement(id).onclick = action;
  const slider = getElement("threshold");
  slider.oninput = () => boxTool.setMinConfidence(slider.valueAsNumber);
  getElement("anchor").onchange = () => sceneTool.setAnchor(getElement("anchor").value);
  addSubmitHandler("help-form", submitHelpForm);
}

installControlHandlers();
installKeyboardShortcuts(viewport, boxTool, sceneTool, classList, {
  pageup: () => session.openAdjacentImage(-1),
  pagedown: () => session.openAdjacentImage(1),
  delete: deleteSelection,
  backspace: deleteSelection,
  escape: () => {
    viewport.cancelGesture();
    boxTool.highlightedRegion = null;
    getActiveTool().clearSelection();
  },
});
documentEvents.addEventListener("change", renderPage);
addEventListener("beforeunload", (event) => {
  if (unsavedDocuments.size || history.isBusy) event.preventDefault();
});
addEventListener("unhandledrejection", (event) => {
  showToast(event.reason.message);
  if (event.reason instanceof ApiError) event.preventDefault();
});

await applyServerState(serverState);
showView("label");
if (!localStorage.getItem(HELP_SEEN_STORAGE_KEY)) showHelp({ showShortcuts: false });
session.openInitialImage();
for (;;) {
  await sleep(POLL_INTERVAL_MS);
  await refreshState();
}
