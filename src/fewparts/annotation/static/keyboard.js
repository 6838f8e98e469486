/** Keyboard shortcuts. */

/**
 * @import {BoxTool} from "./box_tool.js"
 * @import {ClassList} from "./class_list.js"
 * @import {SceneTool} from "./scene_tool.js"
 * @import {Point} from "./types.js"
 * @import {Viewport} from "./viewport.js"
 */
import { CLASS_SHORTCUT_DIGITS } from "./class_list.js";
import { getElement } from "./dom.js";
import { IGNORE_CLASS_ID } from "./types.js";

/** @typedef {() => unknown} Action */

/** @type {Record<string, Point>} */
const ARROW_DIRECTIONS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

/**
 * The ID of the button that each key clicks, if that button is visible.
 * @type {Record<string, string>}
 */
const BUTTON_IDS_BY_KEY = {
  enter: "done",
  a: "accept",
  n: "mark-empty",
  s: "skip",
  f: "zoom-fit",
  "+": "zoom-in",
  "=": "zoom-in",
  "-": "zoom-out",
  "?": "help",
  l: "tool-line",
  z: "tool-zone",
  g: "tool-ground",
};
const PAN_STEP_PIXELS = 60; // On the screen.
const LARGE_NUDGE_PIXELS = 10; // In the image, with Shift.

/** @param {KeyboardEvent} event */
function isHistoryShortcut({ key, ctrlKey, metaKey }) {
  return (ctrlKey || metaKey) && ["z", "y"].includes(key.toLowerCase());
}

/**
 * Return whether a key press belongs to an open dialog or to the focused control.
 * @param {KeyboardEvent} event
 */
function isHandledByFocusedElement(event) {
  const { target, key } = event;
  if (document.querySelector("dialog[open]") || !(target instanceof Element)) return true;
  // Every other control saves at once, so its changes are in the page's history.
  if (isHistoryShortcut(event)) return target.matches("#new-class-name");
  if (target.matches("[type=range]")) return key in ARROW_DIRECTIONS;
  const isActivationKey = key === "Enter" || key === " ";
  return target.matches(isActivationKey ? ":not(canvas, body)" : "input, select");
}

/**
 * @param {Viewport} viewport
 * @param {BoxTool} boxTool
 * @param {SceneTool} sceneTool
 * @param {ClassList} classList
 * @param {Record<string, Action>} globalActions Shortcuts for both tools, by lowercase key.
 */
export function installKeyboardShortcuts(viewport, boxTool, sceneTool, classList, globalActions) {
  /**
   * @param {KeyboardEvent} event
   * @returns {Action | undefined}
   */
  function findAction(event) {
    const key = event.key.toLowerCase();
    const isCommandHeld = event.ctrlKey || event.metaKey;
    const isLabelView = viewport.tool === boxTool;
    const direction = ARROW_DIRECTIONS[event.key];
    if (direction && isLabelView && boxTool.hasSelection) {
      const offset = direction.map((value) => value * (event.shiftKey ? LARGE_NUDGE_PIXELS : 1));
      return () => boxTool.nudgeSelectedBox(offset, { shouldResize: isCommandHeld });
    }
    if (isHistoryShortcut(event)) {
      return () => getElement(key === "y" || event.shiftKey ? "redo" : "undo").click();
    }
    if (isCommandHeld || event.altKey) return undefined;
    if (direction && isLabelView) {
      return () => viewport.panBy(direction.map((value) => -value * PAN_STEP_PIXELS));
    }
    const buttonId = BUTTON_IDS_BY_KEY[key];
    if (buttonId && getElement(buttonId).offsetParent) {
      return () => {
        // Only zooming auto-repeats, so that a held key cannot finish a series of images.
        if (!event.repeat || buttonId.startsWith("zoom")) getElement(buttonId).click();
      };
    }
    if (!viewport.tool) return undefined;
    return (isLabelView ? findLabelViewAction : findCountViewAction)(event) ?? globalActions[key];
  }

  /**
   * @param {KeyboardEvent} event
   * @returns {Action | undefined}
   */
  function findCountViewAction(event) {
    const key = event.key.toLowerCase();
    const direction = ARROW_DIRECTIONS[event.key];
    if (direction) {
      return () => {
        getElement("canvas").focus(); // Enter must place a point, and not press a button.
        sceneTool.moveByKeyboard(direction, { isFine: event.shiftKey });
      };
    }
    if (key === "enter" && !event.repeat) return () => sceneTool.clickAtCursor();
    if (key === "q") return () => sceneTool.selectAdjacentVertex(-1);
    if (key === "w") return () => sceneTool.selectAdjacentVertex(1);
    return undefined;
  }

  /**
   * @param {KeyboardEvent} event
   * @returns {Action | undefined}
   */
  function findLabelViewAction(event) {
    const key = event.key.toLowerCase();
    if (key === "i") return () => classList.selectClass(IGNORE_CLASS_ID);
    // The physical key is used, because a French layout types digits only with Shift.
    const digit = /^(?:Digit|Numpad)(\d)$/.exec(event.code)?.[1];
    const numberedClass = digit && classList.classes[CLASS_SHORTCUT_DIGITS.indexOf(digit)];
    if (numberedClass) return () => classList.selectClass(numberedClass.id);
    if (key === "q") return () => boxTool.selectAdjacentBox(-1);
    if (key === "w") return () => boxTool.selectAdjacentBox(1);
    if (key === "b") return () => boxTool.addBoxAtCenter();
    return undefined;
  }

  /**
   * Track the keys that act while they are held: Space pans, and H hides the boxes.
   * @param {string} key
   * @param {boolean} isHeld
   */
  function setKeyHeld(key, isHeld) {
    if (key === " ") viewport.isSpaceHeld = isHeld;
    if (key.toLowerCase() === "h") boxTool.isHidden = isHeld;
    viewport.requestRedraw();
  }

  addEventListener("keydown", (event) => {
    if (isHandledByFocusedElement(event)) return;
    if (!event.ctrlKey && !event.metaKey) setKeyHeld(event.key, true);
    const action = findAction(event);
    if (action || (event.key === " " && viewport.tool)) event.preventDefault();
    action?.();
  });
  addEventListener("keyup", (event) => setKeyHeld(event.key, false));
  addEventListener("blur", () => {
    setKeyHeld(" ", false);
    setKeyHeld("h", false);
  });
  // Return the focus to the canvas after a pointer click on a button, so that Enter means Done.
  addEventListener("click", ({ target, detail: clickCount }) => {
    const button = clickCount > 0 && target instanceof Element && target.closest("button");
    if (button && !button.closest("form")) getElement("canvas").focus();
  });
}
