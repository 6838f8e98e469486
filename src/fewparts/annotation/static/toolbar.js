/** The state of the toolbar's buttons. Their sizes are fixed in style.css. */

/**
 * @import {BoxTool} from "./box_tool.js"
 * @import {CommandHistory} from "./command_history.js"
 */
import { formatCount, getElement, setText } from "./dom.js";
import { IGNORE_CLASS_ID } from "./types.js";

/** @param {CommandHistory} history */
export function renderHistoryButtons({ nextUndoCommand, nextRedoCommand, isBusy }) {
  // A press during a pending operation is queued, and that operation may fill either stack.
  getElement("undo").disabled = !nextUndoCommand && !isBusy;
  getElement("redo").disabled = !nextRedoCommand && !isBusy;
  getElement("undo").title = `Undo ${nextUndoCommand?.description ?? ""} (Ctrl+Z)`;
  getElement("redo").title = `Redo ${nextRedoCommand?.description ?? ""} (Ctrl+Shift+Z)`;
}

/**
 * @param {BoxTool} boxTool
 * @param {boolean} hasModel
 */
export function renderLabelButtons({ annotations, visibleSuggestions }, hasModel) {
  const { boxes, is_finished: isFinished } = annotations;
  const suggestionCount = visibleSuggestions.length;
  getElement("threshold").disabled = isFinished || !hasModel;
  getElement("accept").disabled = !suggestionCount;
  getElement("reopen").hidden = !isFinished;
  getElement("skip").hidden = isFinished;
  getElement("mark-empty").hidden = isFinished;
  getElement("mark-empty").disabled = boxes.some((box) => box.class_id !== IGNORE_CLASS_ID);
  let doneText = isFinished ? "Next image" : "Done";
  if (suggestionCount) doneText = `Accept ${formatCount(suggestionCount, "box", "boxes")}, done`;
  setText(getElement("done"), `${doneText} ⏎`);
}
