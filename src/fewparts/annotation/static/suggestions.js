/** Decide which suggestions to show, and which of them are new. */

/** @import {ImageAnnotations, Suggestion} from "./types.js" */
import { computeArea, computeIntersectionArea, computeIou } from "./geometry.js";
import { IGNORE_CLASS_ID } from "./types.js";

export const DUPLICATE_IOU = 0.5; // Above it, a suggestion duplicates a label or a rejected box.
const IGNORE_REGION_IOA = 0.5; // A suggestion with more of its area in an ignore region is hidden.

/**
 * Return the suggestions that no label, rejected box or ignore region covers.
 * @param {Suggestion[]} suggestions
 * @param {ImageAnnotations} annotations
 */
export function filterSuggestions(suggestions, { boxes, rejected_boxes }) {
  const ignoreRegions = boxes.filter((box) => box.class_id === IGNORE_CLASS_ID);
  const objects = boxes.filter((box) => box.class_id !== IGNORE_CLASS_ID);
  const markedBoxes = [...objects.map((box) => box.xyxy), ...rejected_boxes];
  return suggestions.filter(
    ({ xyxy, class_id }) =>
      !markedBoxes.some((markedBox) => computeIou(xyxy, markedBox) > DUPLICATE_IOU) &&
      !ignoreRegions.some(
        (region) =>
          (region.ignored_class_id ?? class_id) === class_id &&
          computeIntersectionArea(xyxy, region.xyxy) > IGNORE_REGION_IOA * computeArea(xyxy),
      ),
  );
}

/**
 * Return the suggestions that have no similar one of the same class among `previous`.
 * @param {Suggestion[]} suggestions
 * @param {Suggestion[]} previous
 */
export function findNewSuggestions(suggestions, previous) {
  return suggestions.filter(
    ({ xyxy, class_id }) =>
      !previous.some(
        (other) => other.class_id === class_id && computeIou(xyxy, other.xyxy) > DUPLICATE_IOU,
      ),
  );
}
