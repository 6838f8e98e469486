/** The bar above the image: errors, notices about outdated results, and the current hint. */

/** @import {ServerState, ShapeType} from "./types.js" */
import { findShapeInputError } from "./count_panel.js";
import { formatCount, getElement, setText } from "./dom.js";

const SHAPE_HINTS = {
  line: "Drag a line across the traffic, where objects are large and seldom hidden.",
  zone: "Click each corner of an area, then the first one again.",
  ground:
    "For speeds, click four or more points of flat ground, and enter their positions in meters.",
};

/**
 * @param {ServerState} state
 * @param {ShapeType} shapeType The type of the next shape in the Count view.
 */
export function renderStatusBar(state, shapeType) {
  const { message, can_stop: canStop } = state.stopping_status;
  setText(getElement("job-error"), state.task_error?.message || state.error_message);
  setText(getElement("scene-error"), findShapeInputError() || state.scene_error);
  setText(getElement("scene-hint"), SHAPE_HINTS[shapeType]);
  setText(getElement("count-notice"), formatCountNotice(state));
  setText(getElement("model-notice"), formatModelNotice(state));
  setText(getElement("stopping-advice"), message);
  getElement("stopping-advice").classList.toggle("can-stop", canStop);
}

/** @param {ServerState} state */
function formatCountNotice({ results: { count }, is_count_stale, requested_task }) {
  if (!count || requested_task) return "";
  if (is_count_stale) return "The count is out of date. Press Count again.";
  const [firstWarning, ...otherWarnings] = count.warnings;
  if (!otherWarnings.length) return firstWarning ?? "";
  return `${firstWarning} (and ${formatCount(otherWarnings.length, "more warning")})`;
}

/** @param {ServerState} state */
function formatModelNotice({ results: { model }, is_saved_model_stale, requested_task }) {
  if (requested_task) return "";
  if (is_saved_model_stale) return "The saved model is out of date. Press Finish to update it.";
  return model?.omissions.join(" ") ?? "";
}
