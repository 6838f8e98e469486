/** The Model panel: recent edit counts, job progress and the final model. */

/** @import {EditCounts, ServerState, StoppingStatus} from "./types.js" */
import {
  createElement,
  formatCount,
  getElement,
  renderKeyedList,
  renderTable,
  renderTextList,
  setText,
} from "./dom.js";

/** @param {ServerState} state */
export function renderStatusPanel(state) {
  const { stopping_status: stoppingStatus, requested_task: requestedTask } = state;
  const { model } = state.results;
  renderRecentEdits(stoppingStatus);
  renderJobStatus(state);
  const finishButton = getElement("finish");
  finishButton.classList.toggle("primary", stoppingStatus.can_stop);
  finishButton.disabled = !Object.keys(stoppingStatus.box_counts).length;
  finishButton.hidden = requestedTask !== null;
  getElement("cancel").hidden = requestedTask === null;
  renderModelSummary(state);
  renderWarnings([...state.warnings, ...(model?.warnings ?? [])]);
}

/** @param {StoppingStatus} status */
function renderRecentEdits({ recent, history }) {
  // The first image had no suggestions, so on its own it says nothing about the model.
  const hasHistory = history.length > 1;
  const images = recent.image_count === 1 ? "image" : `${recent.image_count} images`;
  const edits = formatCount(recent.edit_count, "correction");
  const objects = formatCount(recent.object_count, "object");
  const summary = `The last ${images} needed ${edits} for ${objects}.`;
  setText(getElement("recent-edits"), hasHistory ? summary : "");
  const bars = hasHistory ? history : [];
  renderKeyedList(getElement("edit-history"), bars, (_, index) => index, createHistoryBar);
}

function createHistoryBar() {
  const element = createElement("i");
  return {
    element,
    /** @param {EditCounts} counts */
    update({ edit_count, object_count }) {
      const edits = formatCount(edit_count, "correction");
      element.title = `${edits}, ${formatCount(object_count, "object")}`;
      element.style.height = `${100 * Math.min(edit_count / (object_count || 1), 1)}%`;
    },
  };
}

/** @param {ServerState} state */
function renderJobStatus(state) {
  const progressBar = getElement("progress");
  setText(getElement("job-stage"), describeJob(state));
  progressBar.hidden = !state.progress;
  if (state.progress?.fraction) progressBar.value = `${state.progress.fraction}`;
  else progressBar.removeAttribute("value"); // Makes the bar indeterminate.
}

/** @param {ServerState} state */
function describeJob({ progress, requested_task, is_model_stale, model_version }) {
  if (progress?.job === "warm_up") return "Getting ready";
  if (progress?.job === "suggestion_training") return is_model_stale ? "Learning" : "Practicing";
  if (progress) return progress.stage;
  if (requested_task) return "Starting";
  return model_version ? "Up to date" : "Waiting for labels";
}

/** @param {ServerState} state */
function renderModelSummary({ results: { model }, is_saved_model_stale: isStale }) {
  getElement("model-results").hidden = !model;
  if (!model) return;
  getElement("model-results").classList.toggle("stale", isStale);
  getElement("model-stale").hidden = !isStale;
  setText(getElement("model-image-count"), formatCount(model.image_count, "image"));
  setText(getElement("model-path"), model.path);
  renderTextList(getElement("model-omissions"), model.omissions);
  const validationImages = formatCount(model.validation_image_count, "validation image");
  getElement("model-validation").hidden = !model.validation_image_count;
  setText(getElement("validation-image-count"), validationImages);
  renderTable(getElement("model-scores"), Object.entries(model.score_ranges));
}

/** @param {string[]} warnings */
function renderWarnings(warnings) {
  getElement("warnings").hidden = !warnings.length;
  setText(getElement("warning-count"), formatCount(warnings.length, "warning"));
  renderTextList(getElement("warning-list"), warnings);
}
