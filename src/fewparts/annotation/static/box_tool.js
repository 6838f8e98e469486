/** The tool that edits one image's boxes and the model's suggestions for it. */

/**
 * @import {ClassList} from "./class_list.js"
 * @import {CommandHistory} from "./command_history.js"
 * @import {SyncedDocument} from "./sync.js"
 * @import {BoxAnnotation, BoxOrigin, BoxXYXY, ImageAnnotations} from "./types.js"
 * @import {Point, PredictedBox, ReviewItem, Suggestion} from "./types.js"
 * @import {DragHandler, Viewport} from "./viewport.js"
 */
import { callApi } from "./api_client.js";
import { showToast } from "./dom.js";
import {
  ALL_EDGES,
  BOTTOM_RIGHT_EDGES,
  computeArea,
  computeIou,
  containsPoint,
  findEdgesAtPoint,
  hasMinimumSize,
  moveEdges,
  normalizeBox,
} from "./geometry.js";
import { drawActiveBox, drawBoxes, drawCrosshair, drawRegionHighlight } from "./rendering.js";
import { DUPLICATE_IOU, filterSuggestions } from "./suggestions.js";
import { IGNORE_CLASS_ID } from "./types.js";

/** @typedef {BoxAnnotation | Suggestion} EditableBox */

const KEYBOARD_BOX_HALF_SIZE_PIXELS = 40; // On the screen.
const DEFAULT_CLASS_NAME = "object";

/**
 * The direction of the resize cursor, by the grabbed edges. The other two corners are "nesw".
 * @type {Record<string, string>}
 */
const RESIZE_DIRECTIONS = { 0: "ew", 2: "ew", 1: "ns", 3: "ns", "0,1": "nwse", "2,3": "nwse" };

/** @type {ImageAnnotations} */
const EMPTY_ANNOTATIONS = {
  size: [1, 1],
  boxes: [],
  rejected_boxes: [],
  is_finished: false,
  revision: "",
};

/**
 * @param {EditableBox} box
 * @returns {box is BoxAnnotation}
 */
function isAnnotation(box) {
  return "origin" in box;
}

/**
 * Return whether the box is exactly as the model suggested it, accepted or not.
 * @param {EditableBox} box
 */
function isUneditedSuggestion(box) {
  return !isAnnotation(box) || box.origin === "accepted";
}

/**
 * Compare by value, because saving replaces the box objects.
 * @param {EditableBox} a
 * @param {EditableBox} b
 */
function areBoxesEqual(a, b) {
  return a.class_id === b.class_id && a.xyxy.every((value, edge) => value === b.xyxy[edge]);
}

export class BoxTool {
  /** @type {Suggestion[]} */
  visibleSuggestions = [];
  /** @type {EditableBox | null} */
  selectedBox = null;
  isHidden = false;
  /**
   * The region of the review item that opened this image.
   * @type {BoxXYXY | null}
   */
  highlightedRegion = null;
  #viewport;
  #classList;
  #history;
  #onChange;
  /** @type {SyncedDocument<ImageAnnotations> | null} */
  #document = null;
  /** @type {Suggestion[]} */
  #suggestions = [];
  /**
   * The missing label of the review item that opened this image. A finished image shows it too.
   * @type {Suggestion[]}
   */
  #reviewSuggestions = [];
  #minConfidence = 0.5;
  /** @type {Point | null} */
  #pointerPosition = null;
  /**
   * The box that is being drawn, moved or resized, at its current position.
   * @type {EditableBox | null}
   */
  #dragPreview = null;
  /**
   * The existing box that `#dragPreview` replaces.
   * @type {EditableBox | null}
   */
  #draggedBox = null;
  #predictionQueue = Promise.resolve();

  /**
   * @param {Viewport} viewport
   * @param {ClassList} classList
   * @param {CommandHistory} history
   * @param {() => void} onChange Called when the selection or the suggestions change.
   */
  constructor(viewport, classList, history, onChange) {
    this.#history = history;
    this.#viewport = viewport;
    this.#classList = classList;
    this.#onChange = onChange;
  }

  get annotations() {
    return this.#document?.value ?? EMPTY_ANNOTATIONS;
  }

  get hasSelection() {
    return this.selectedBox !== null;
  }

  /** @returns {EditableBox[]} */
  get #editableBoxes() {
    return [...this.annotations.boxes, ...this.visibleSuggestions];
  }

  /**
   * @param {SyncedDocument<ImageAnnotations>} document
   * @param {Suggestion[]} suggestions
   */
  openDocument(document, suggestions) {
    this.#document = document;
    this.selectedBox = null;
    this.highlightedRegion = null;
    this.#reviewSuggestions = [];
    this.setSuggestions(suggestions);
  }

  /**
   * Zoom in on a review item. A missing label becomes a suggestion, and a label is selected.
   * @param {ReviewItem} item
   */
  showReviewItem({ xyxy, labeled_class_id, predicted_class_id, confidence }) {
    this.#viewport.zoomToBox(xyxy);
    this.highlightedRegion = xyxy;
    if (labeled_class_id === null && predicted_class_id !== null) {
      this.#reviewSuggestions = [
        { xyxy, class_id: predicted_class_id, confidence: confidence ?? 1 },
      ];
    }
    const label = this.annotations.boxes.find((box) =>
      areBoxesEqual(box, { ...box, xyxy, class_id: labeled_class_id ?? -1 }),
    );
    this.#selectBox(label ?? null);
  }

  /** @param {Suggestion[]} suggestions */
  setSuggestions(suggestions) {
    this.#suggestions = suggestions;
    this.#onChange();
  }

  /** @param {number} minConfidence */
  setMinConfidence(minConfidence) {
    this.#minConfidence = minConfidence;
    this.#onChange();
  }

  /** Recompute the visible suggestions and the selection after the annotations have changed. */
  updateDerivedState() {
    const { annotations } = this;
    const candidates = annotations.is_finished
      ? this.#reviewSuggestions
      : this.#suggestions.filter(({ confidence }) => confidence >= this.#minConfidence);
    // A suggestion's class may have been merged since it was fetched.
    const suggestions = candidates.filter(({ class_id }) => this.#classList.getName(class_id));
    this.visibleSuggestions = filterSuggestions(suggestions, annotations);
    const { selectedBox } = this;
    if (selectedBox) {
      this.selectedBox = this.#editableBoxes.find((box) => areBoxesEqual(box, selectedBox)) ?? null;
    }
  }

  clearSelection() {
    this.#selectBox(null);
  }

  /** @param {number} classId */
  setSelectedBoxClass(classId) {
    if (this.selectedBox && this.selectedBox.class_id !== classId) {
      this.#revealSelectedBox();
      this.#updateBox(this.selectedBox, { class_id: classId });
    }
  }

  /** Delete the selected box, or else the one under the pointer. */
  deleteSelection() {
    const pointer = this.#pointerPosition;
    this.#revealSelectedBox();
    this.#deleteBox(this.selectedBox ?? (pointer && this.#findBoxAtPoint(pointer)));
  }

  acceptVisibleSuggestions() {
    this.#acceptSuggestions(this.visibleSuggestions, this.annotations.is_finished);
  }

  /** Accept the visible suggestions and mark the image as finished, in one edit. */
  finishImage() {
    this.#acceptSuggestions(this.visibleSuggestions, true);
  }

  /** Reject the visible suggestions and mark the image as finished, in one edit. */
  finishEmptyImage() {
    const suggestedBoxes = this.visibleSuggestions.map((suggestion) => suggestion.xyxy);
    const rejectedBoxes = [...this.annotations.rejected_boxes, ...suggestedBoxes];
    this.#editAnnotations("Nothing here", { rejected_boxes: rejectedBoxes, is_finished: true });
  }

  reopenImage() {
    if (this.annotations.is_finished) this.#editAnnotations("Reopen", { is_finished: false });
  }

  /**
   * @param {Point} offset
   * @param {{shouldResize: boolean}} options Move only the bottom-right corner.
   */
  nudgeSelectedBox(offset, { shouldResize }) {
    if (!this.selectedBox) return;
    const edges = shouldResize ? BOTTOM_RIGHT_EDGES : ALL_EDGES;
    const xyxy = moveEdges(this.selectedBox.xyxy, edges, offset, this.annotations.size);
    this.#updateBox(this.selectedBox, { xyxy });
    this.#revealSelectedBox();
  }

  /**
   * Select the next or previous box in left-to-right order, wrapping around.
   * @param {1 | -1} step
   */
  selectAdjacentBox(step) {
    const boxes = this.#editableBoxes.sort(
      (a, b) => a.xyxy[0] - b.xyxy[0] || a.xyxy[1] - b.xyxy[1],
    );
    const index = this.selectedBox ? boxes.indexOf(this.selectedBox) + step : Math.min(step, 0);
    this.#selectBox(boxes.at(index % boxes.length) ?? null);
    if (this.selectedBox) this.#viewport.scrollBoxIntoView(this.selectedBox.xyxy);
  }

  /** Add and select a box at the center of the view, for keyboard-only use. */
  async addBoxAtCenter() {
    const [x, y] = this.#viewport.toImage(this.#viewport.canvasCenter);
    const halfSize = Math.max(KEYBOARD_BOX_HALF_SIZE_PIXELS / this.#viewport.scale, 1);
    const xyxy = [x - halfSize, y - halfSize, x + halfSize, y + halfSize];
    this.#selectBox(await this.#addBox(normalizeBox(xyxy, this.annotations.size), "drawn"));
  }

  /**
   * Move or resize the selected box if the drag starts on it. Otherwise draw a new box.
   * @param {Point} start
   * @param {boolean} ignoreExisting
   * @returns {DragHandler}
   */
  startDrag(start, ignoreExisting) {
    const imageSize = this.annotations.size;
    const grabbedEdges = ignoreExisting ? null : this.#findSelectedEdgesAtPoint(start);
    const existingBox = grabbedEdges ? this.selectedBox : null;
    /** @type {EditableBox} */
    const initialBox = existingBox ?? {
      xyxy: [...start, ...start],
      class_id: this.#classList.currentClassId ?? 1,
      origin: "drawn",
    };
    this.#draggedBox = existingBox;
    this.#selectBox(existingBox);
    return {
      onMove: (point) => {
        const offset = point.map((value, axis) => value - start[axis]);
        const edges = grabbedEdges ?? BOTTOM_RIGHT_EDGES;
        const xyxy = moveEdges(initialBox.xyxy, edges, offset, imageSize);
        this.#dragPreview = { ...initialBox, xyxy };
        this.#pointerPosition = point;
      },
      onEnd: (isCompleted) => {
        const xyxy = this.#dragPreview?.xyxy;
        this.#dragPreview = null;
        this.#draggedBox = null;
        if (!isCompleted || !xyxy) return;
        if (existingBox) this.#updateBox(existingBox, { xyxy });
        else this.#addBox(xyxy, "drawn");
      },
    };
  }

  /**
   * Select the box at `point`, or else clear the selection, or else ask the model for a box.
   * @param {Point} point
   * @param {boolean} ignoreExisting
   */
  handleClick(point, ignoreExisting) {
    const box = ignoreExisting ? null : this.#findBoxAtPoint(point);
    if (box || (this.selectedBox && !ignoreExisting)) {
      this.#selectBox(box);
    } else if (containsPoint([0, 0, ...this.annotations.size], point)) {
      this.#queueBoxPrediction(point);
    }
  }

  /** @param {Point} point */
  handleDoubleClick(point) {
    const box = this.#findBoxAtPoint(point);
    if (box && !isAnnotation(box)) this.#acceptSuggestions([box], this.annotations.is_finished);
  }

  /** @param {Point} point */
  handleRightClick(point) {
    this.#deleteBox(this.#findBoxAtPoint(point));
  }

  /** @param {Point | null} point */
  handleHover(point) {
    this.#pointerPosition = point;
    const edges = point && this.#findSelectedEdgesAtPoint(point);
    if (!edges) return "crosshair";
    if (edges === ALL_EDGES) return "move";
    return `${RESIZE_DIRECTIONS[edges.join()] ?? "nesw"}-resize`;
  }

  /** @param {CanvasRenderingContext2D} context */
  draw(context) {
    if (this.isHidden) return;
    const viewport = this.#viewport;
    const classList = this.#classList;
    const pointer = this.#pointerPosition;
    const draggedBox = this.#draggedBox;
    const boxes = this.#editableBoxes.filter(
      (box) => !(draggedBox && areBoxesEqual(box, draggedBox)),
    );
    if (this.#dragPreview) boxes.push(this.#dragPreview);
    const hoveredBox = !this.#dragPreview && pointer && this.#findBoxAtPoint(pointer);
    const activeBox = this.#dragPreview ?? this.selectedBox;

    if (pointer && !this.selectedBox) drawCrosshair(context, viewport, pointer);
    drawBoxes(context, viewport, classList, boxes);
    if (this.highlightedRegion) drawRegionHighlight(context, viewport, this.highlightedRegion);
    if (hoveredBox && hoveredBox !== activeBox) {
      drawActiveBox(context, viewport, classList, hoveredBox, { hasHandles: false });
    }
    if (activeBox) {
      drawActiveBox(context, viewport, classList, activeBox, { hasHandles: this.hasSelection });
    }
  }

  /** @param {EditableBox | null} box */
  #selectBox(box) {
    this.selectedBox = box;
    this.#onChange();
  }

  /** Scroll to the selected box if none of it is in view, so that no edit to it goes unseen. */
  #revealSelectedBox() {
    if (!this.selectedBox) return;
    const viewport = this.#viewport;
    const { xyxy } = this.selectedBox;
    const isInView = computeIou(viewport.toScreen(xyxy), [0, 0, ...viewport.canvasSize]) > 0;
    if (!isInView) viewport.scrollBoxIntoView(xyxy);
  }

  /**
   * Return the smallest box that contains `point`, or null.
   * @param {Point} point
   * @returns {EditableBox | null}
   */
  #findBoxAtPoint(point) {
    const margin = this.#viewport.hitRadius / 3;
    const boxes = this.#editableBoxes.filter((box) => containsPoint(box.xyxy, point, margin));
    return boxes.sort((a, b) => computeArea(a.xyxy) - computeArea(b.xyxy))[0] ?? null;
  }

  /** @param {Point} point */
  #findSelectedEdgesAtPoint(point) {
    if (!this.selectedBox) return null;
    return findEdgesAtPoint(this.selectedBox.xyxy, point, this.#viewport.hitRadius);
  }

  /**
   * @param {string} description
   * @param {Partial<ImageAnnotations>} changes
   */
  #editAnnotations(description, changes) {
    if (this.#document) this.#history.editDocument(description, this.#document, changes);
  }

  /**
   * Add a box and return it, or null if it is too small. Without any class, one is created.
   * @param {BoxXYXY} xyxy
   * @param {BoxOrigin} origin
   */
  async #addBox(xyxy, origin, classId = this.#classList.currentClassId) {
    const document = this.#document;
    if (!document || !hasMinimumSize(xyxy)) return null;
    classId ??= await this.#classList.commands.addClass(DEFAULT_CLASS_NAME);
    const box = { xyxy, class_id: classId, origin };
    this.#history.editDocument("adding a box", document, { boxes: [...document.value.boxes, box] });
    return box;
  }

  /**
   * Change a box and select it. A suggestion that is changed becomes a label.
   * @param {EditableBox} box
   * @param {Partial<BoxAnnotation>} changes
   */
  #updateBox(box, changes) {
    const origin = isAnnotation(box) && box.origin !== "accepted" ? box.origin : "corrected";
    /** @type {BoxAnnotation} */
    const updatedBox = { xyxy: box.xyxy, class_id: box.class_id, origin, ...changes };
    if (!hasMinimumSize(updatedBox.xyxy)) return;
    if (isAnnotation(box) && box.ignored_class_id && updatedBox.class_id === IGNORE_CLASS_ID) {
      updatedBox.ignored_class_id = box.ignored_class_id;
    }
    const { boxes, rejected_boxes } = this.annotations;
    const otherBoxes = boxes.filter((other) => !areBoxesEqual(other, box));
    // A suggestion that is moved far was wrong. Rejecting it keeps it from being shown again.
    const isRejected =
      isUneditedSuggestion(box) && computeIou(box.xyxy, updatedBox.xyxy) <= DUPLICATE_IOU;
    this.selectedBox = updatedBox;
    this.#editAnnotations("changing a box", {
      boxes: [...otherBoxes, updatedBox],
      rejected_boxes: isRejected ? [...rejected_boxes, box.xyxy] : rejected_boxes,
    });
  }

  /**
   * Delete a label, or reject a suggestion.
   * @param {EditableBox | null} box
   */
  #deleteBox(box) {
    if (!box) return;
    const { boxes, rejected_boxes } = this.annotations;
    this.#editAnnotations("deleting a box", {
      boxes: boxes.filter((other) => other !== box),
      rejected_boxes: isUneditedSuggestion(box) ? [...rejected_boxes, box.xyxy] : rejected_boxes,
    });
  }

  /**
   * @param {Suggestion[]} suggestions
   * @param {boolean} isFinished The image's status after the edit.
   */
  #acceptSuggestions(suggestions, isFinished) {
    if (!suggestions.length && isFinished === this.annotations.is_finished) return;
    /** @type {BoxAnnotation[]} */
    const acceptedBoxes = suggestions.map(({ xyxy, class_id }) => ({
      xyxy,
      class_id,
      origin: "accepted",
    }));
    const boxes = [...this.annotations.boxes, ...acceptedBoxes];
    const description = isFinished === this.annotations.is_finished ? "Accept" : "Done";
    this.#editAnnotations(description, { boxes, is_finished: isFinished });
  }

  /**
   * Add the box that the model predicts at `point`.
   *
   * Requests run one at a time, and a click inside a box that an earlier request added is dropped,
   * so that a double click adds only one box.
   * @param {Point} point
   */
  #queueBoxPrediction(point) {
    const document = this.#document;
    const boxesAtClick = new Set(this.#editableBoxes.map((box) => box.xyxy.join()));
    const predictBox = async () => {
      const existingBoxes = this.#editableBoxes.map((box) => box.xyxy);
      const addedBoxes = existingBoxes.filter((xyxy) => !boxesAtClick.has(xyxy.join()));
      if (addedBoxes.some((xyxy) => containsPoint(xyxy, point))) return;
      if (this.#classList.currentClassId === IGNORE_CLASS_ID) {
        showToast("Drag to mark a region to ignore.");
        return;
      }
      const request = { key: document?.imageKey, point, existing_boxes: existingBoxes };
      /** @type {PredictedBox | null} */
      const prediction = await callApi("predict_box", request);
      if (!prediction) {
        showToast("Drag to draw a box. Once an image is done, a click is enough.");
        return;
      }
      // The model cannot predict a class without training examples, so the user's choice stands.
      const { currentClassId } = this.#classList;
      const isTrainedClass = this.#classList.hasTrainingExamples(currentClassId);
      const classId = isTrainedClass ? prediction.class_id : currentClassId;
      const isInView = document === this.#document && this.#viewport.tool === this;
      if (isInView) await this.#addBox(prediction.xyxy, "clicked", classId);
    };
    this.#predictionQueue = this.#predictionQueue
      .then(predictBox)
      .catch((error) => showToast(error.message));
  }
}
