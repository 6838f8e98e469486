/** Show an image, zoom and pan it, and pass all other pointer gestures to the active tool. */

/** @import {BoxXYXY, Point, Size} from "./types.js" */
import { clamp, computeDistance } from "./geometry.js";

/**
 * Points are in image pixels. `ignoreExisting` is true while Shift is held, which lets the user
 * draw on top of existing shapes.
 * @typedef {object} Tool
 * @property {(start: Point, ignoreExisting: boolean) => DragHandler} startDrag
 * @property {(point: Point, ignoreExisting: boolean) => void} handleClick
 * @property {(point: Point) => void} handleDoubleClick
 * @property {(point: Point) => void} handleRightClick
 * @property {(point: Point | null) => string} handleHover Returns the CSS cursor.
 * @property {(context: CanvasRenderingContext2D) => void} draw Draws in screen pixels.
 */

/**
 * @typedef {object} DragHandler
 * @property {(point: Point) => void} onMove
 * @property {(isCompleted: boolean) => void} onEnd `isCompleted` is false if it was canceled.
 */

/**
 * @typedef {object} Gesture
 * @property {Point} start In screen pixels.
 * @property {number} button
 * @property {boolean} isPan
 * @property {boolean} hasMoved
 * @property {DragHandler} [dragHandler]
 */

const DRAG_THRESHOLD_PIXELS = { mouse: 3, touch: 8 }; // A shorter movement is a click.
const HIT_RADIUS_PIXELS = { mouse: 7, touch: 18 }; // The distance at which a handle is grabbed.
const MAX_SCALE = 80;
const PIXELATED_SCALE = 5; // Above this scale, pixels are shown without interpolation.
const FIT_MARGIN_PIXELS = 14; // Lets a drag start outside a fitted image.
const BOX_CONTEXT_SCALE = 6; // `zoomToBox` shows this many times the size of the box.
const LEFT_BUTTON = 0;
const RIGHT_BUTTON = 2;

const WHEEL_PIXELS_PER_LINE = 30;
const WHEEL_PINCH_GAIN = 5; // A touchpad pinch arrives as small wheel events with Ctrl held.
const MAX_WHEEL_PIXELS = 150;
const WHEEL_PIXELS_PER_LOG_SCALE = 450;

export class Viewport {
  /** @type {Size} */
  imageSize = [1, 1];
  /** Screen pixels per image pixel. */
  scale = 1;
  /** @type {Tool | null} */
  tool = null;
  isSpaceHeld = false;
  #canvas;
  #image;
  /** The screen position of the image's top-left corner. */
  #imageOrigin = [0, 0];
  /**
   * The last screen position of each pointer that is down, by pointer ID.
   * @type {Map<number, Point>}
   */
  #pointerPositions = new Map();
  /** @type {Gesture | null} */
  #gesture = null;
  /** @type {"mouse" | "touch"} */
  #pointerType = "mouse";
  #isFitted = true;
  /** Whether the canvas was resized during a gesture, after which the image is fitted again. */
  #isResizePending = false;
  #animationFrameId = 0;

  /**
   * @param {HTMLCanvasElement} canvas The overlay on which tools draw.
   * @param {HTMLImageElement} image The element below it.
   */
  constructor(canvas, image) {
    this.#canvas = canvas;
    this.#image = image;
    canvas.addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
    canvas.addEventListener("pointermove", (event) => this.#handlePointerMove(event));
    canvas.addEventListener("pointerup", (event) => this.#handlePointerUp(event));
    canvas.addEventListener("pointercancel", (event) => this.#handlePointerUp(event));
    canvas.addEventListener("pointerleave", () => this.#updateHover(null));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    // Otherwise Chromium treats a fast drag as a fling, and ignores the next tap on a button.
    canvas.addEventListener("touchmove", (event) => event.preventDefault(), { passive: false });
    canvas.addEventListener("dblclick", (event) =>
      this.tool?.handleDoubleClick(this.toImage(this.#getScreenPoint(event))),
    );
    canvas.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    new ResizeObserver(() => this.#handleResize()).observe(canvas);
  }

  /** The distance at which a handle is grabbed, in image pixels. */
  get hitRadius() {
    return HIT_RADIUS_PIXELS[this.#pointerType] / this.scale;
  }

  get isGestureActive() {
    return this.#gesture !== null;
  }

  get canvasSize() {
    return [this.#canvas.clientWidth, this.#canvas.clientHeight];
  }

  get canvasCenter() {
    return this.canvasSize.map((length) => length / 2);
  }

  /** @param {Point} screenPoint */
  toImage(screenPoint) {
    return screenPoint.map((value, axis) => (value - this.#imageOrigin[axis]) / this.scale);
  }

  /** @param {Point | BoxXYXY} coordinates In image pixels. */
  toScreen(coordinates) {
    return coordinates.map((value, index) => value * this.scale + this.#imageOrigin[index % 2]);
  }

  /**
   * @param {HTMLImageElement} image An element that has finished loading.
   * @param {Size} imageSize
   */
  showImage(image, imageSize) {
    this.cancelGesture();
    image.id = "image";
    image.alt = "";
    this.#image.replaceWith(image);
    this.#image = image;
    this.imageSize = imageSize;
    this.fitImage();
  }

  fitImage() {
    this.#centerOnBox([0, 0, ...this.imageSize], this.#computeFitScale(this.imageSize));
    this.#isFitted = true;
  }

  /**
   * Zoom in on a box and its surroundings.
   * @param {BoxXYXY} box
   */
  zoomToBox(box) {
    const [x1, y1, x2, y2] = box;
    const scale = this.#computeFitScale([x2 - x1, y2 - y1]) / BOX_CONTEXT_SCALE;
    this.#centerOnBox(box, Math.max(scale, this.#computeFitScale(this.imageSize)));
  }

  /**
   * Return whether all of a box is on the canvas.
   * @param {BoxXYXY} box
   */
  isBoxInView(box) {
    return this.toScreen(box).every(
      (value, edge) => value >= 0 && value <= this.canvasSize[edge % 2],
    );
  }

  /**
   * Pan to a box, and zoom out if it is too large, unless it is fully visible.
   * @param {BoxXYXY} box
   */
  scrollBoxIntoView(box) {
    if (this.isBoxInView(box)) return;
    const [x1, y1, x2, y2] = box;
    this.#centerOnBox(box, Math.min(this.scale, this.#computeFitScale([x2 - x1, y2 - y1])));
  }

  /**
   * @param {number} factor
   * @param {Point} screenPivot The point that stays fixed.
   */
  zoomBy(factor, screenPivot = this.canvasCenter) {
    const imagePivot = this.toImage(screenPivot);
    const minScale = Math.min(this.#computeFitScale(this.imageSize) / 2, 1);
    this.scale = clamp(this.scale * factor, minScale, MAX_SCALE);
    this.#setImageOrigin(screenPivot.map((value, axis) => value - imagePivot[axis] * this.scale));
  }

  /** @param {Point} screenOffset */
  panBy(screenOffset) {
    this.#setImageOrigin(this.#imageOrigin.map((value, axis) => value + screenOffset[axis]));
  }

  cancelGesture() {
    this.#gesture?.dragHandler?.onEnd(false);
    this.#gesture = null;
    this.requestRedraw();
  }

  /** Redraw on the next animation frame. Repeated calls before then have no effect. */
  requestRedraw() {
    this.#animationFrameId ||= requestAnimationFrame(() => {
      this.#animationFrameId = 0;
      this.#drawFrame();
    });
  }

  /** Fit a fitted image to the new canvas size, but never move it during a gesture. */
  #handleResize() {
    this.#isResizePending = this.isGestureActive;
    if (this.#isFitted && !this.isGestureActive) this.fitImage();
    else this.requestRedraw();
  }

  /**
   * Move the image, as far as it still covers the center of the canvas.
   * @param {Point} origin
   */
  #setImageOrigin(origin) {
    this.#imageOrigin = this.canvasCenter.map((center, axis) =>
      clamp(origin[axis], center - this.imageSize[axis] * this.scale, center),
    );
    this.#isFitted = false;
    this.requestRedraw();
  }

  /**
   * Return the scale at which a region of this size fits the canvas.
   * @param {Size} size
   */
  #computeFitScale(size) {
    const scales = this.canvasSize.map(
      (length, axis) => Math.max(length - 2 * FIT_MARGIN_PIXELS, 1) / size[axis],
    );
    return Math.min(...scales);
  }

  /**
   * @param {BoxXYXY} box
   * @param {number} scale
   */
  #centerOnBox([x1, y1, x2, y2], scale) {
    const boxCenter = [(x1 + x2) / 2, (y1 + y2) / 2];
    this.scale = Math.min(scale, MAX_SCALE);
    this.#setImageOrigin(
      this.canvasCenter.map((center, axis) => center - boxCenter[axis] * this.scale),
    );
  }

  #drawFrame() {
    const canvas = this.#canvas;
    const [left, top] = this.#imageOrigin;
    // The server downscales an image that is too large for a browser.
    const scales = [this.#image.naturalWidth, this.#image.naturalHeight].map(
      (length, axis) => (this.scale * this.imageSize[axis]) / (length || 1),
    );
    this.#image.style.transform = `translate(${left}px, ${top}px) scale(${scales.join()})`;
    this.#image.style.imageRendering = this.scale > PIXELATED_SCALE ? "pixelated" : "auto";
    const [width, height] = this.canvasSize.map((length) => Math.round(length * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) {
      canvas.width = width;
      canvas.height = height;
    }
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "600 12px system-ui, sans-serif";
    this.tool?.draw(context);
  }

  /**
   * Return an event's position relative to the canvas.
   * @param {MouseEvent} event
   */
  #getScreenPoint(event) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  /** @param {Point | null} screenPoint */
  #updateHover(screenPoint) {
    const cursor = this.tool?.handleHover(screenPoint && this.toImage(screenPoint)) ?? "";
    this.#canvas.style.cursor = this.isSpaceHeld ? "grab" : cursor;
    this.requestRedraw();
  }

  /** @param {PointerEvent} event */
  #handlePointerDown(event) {
    const start = this.#getScreenPoint(event);
    this.#canvas.focus({ preventScroll: true });
    this.#canvas.setPointerCapture(event.pointerId);
    this.#pointerPositions.set(event.pointerId, start);
    this.#pointerType = event.pointerType === "touch" ? "touch" : "mouse";
    this.cancelGesture();
    const isPinch = this.#pointerPositions.size > 1;
    const isPan = isPinch || this.isSpaceHeld || event.button !== LEFT_BUTTON;
    this.#gesture = { start, button: event.button, isPan, hasMoved: isPinch };
  }

  /** @param {PointerEvent} event */
  #handlePointerMove(event) {
    const position = this.#getScreenPoint(event);
    const previousPosition = this.#pointerPositions.get(event.pointerId);
    const gesture = this.#gesture;
    if (!gesture || !previousPosition) {
      this.#updateHover(event.pointerType === "touch" ? null : position);
      return;
    }
    gesture.hasMoved ||=
      computeDistance(position, gesture.start) > DRAG_THRESHOLD_PIXELS[this.#pointerType];
    if (!gesture.hasMoved) return;
    this.#pointerPositions.set(event.pointerId, position);
    if (gesture.isPan) {
      this.#panAndPinch(position, previousPosition);
      return;
    }
    gesture.dragHandler ??= this.tool?.startDrag(this.toImage(gesture.start), event.shiftKey);
    gesture.dragHandler?.onMove(this.toImage(position));
    this.requestRedraw();
  }

  /**
   * Pan with one pointer's movement, and zoom if a second pointer is down.
   * @param {Point} position
   * @param {Point} previousPosition
   */
  #panAndPinch(position, previousPosition) {
    const pointerCount = this.#pointerPositions.size;
    this.panBy(position.map((value, axis) => (value - previousPosition[axis]) / pointerCount));
    const otherPosition = [...this.#pointerPositions.values()].find((other) => other !== position);
    if (!otherPosition) return;
    const midpoint = position.map((value, axis) => (value + otherPosition[axis]) / 2);
    const distance = computeDistance(position, otherPosition);
    const previousDistance = computeDistance(previousPosition, otherPosition);
    this.zoomBy((distance + 1) / (previousDistance + 1), midpoint);
  }

  /** @param {PointerEvent} event */
  #handlePointerUp(event) {
    const gesture = this.#gesture;
    this.#pointerPositions.delete(event.pointerId);
    if (!gesture || this.#pointerPositions.size) return;
    if (event.type === "pointercancel") {
      this.cancelGesture();
      return;
    }
    this.#gesture = null;
    const point = this.toImage(gesture.start);
    if (gesture.dragHandler) {
      gesture.dragHandler.onEnd(true);
    } else if (!gesture.hasMoved && gesture.button === RIGHT_BUTTON) {
      this.tool?.handleRightClick(point);
    } else if (!gesture.hasMoved && !gesture.isPan) {
      this.tool?.handleClick(point, event.shiftKey);
    }
    if (this.#isResizePending) this.#handleResize();
    this.#updateHover(this.#pointerType === "touch" ? null : this.#getScreenPoint(event));
  }

  /** @param {WheelEvent} event */
  #handleWheel(event) {
    event.preventDefault();
    let pixels = event.deltaY;
    if (event.deltaMode !== WheelEvent.DOM_DELTA_PIXEL) pixels *= WHEEL_PIXELS_PER_LINE;
    if (event.ctrlKey) pixels *= WHEEL_PINCH_GAIN;
    pixels = clamp(pixels, -MAX_WHEEL_PIXELS, MAX_WHEEL_PIXELS);
    this.zoomBy(Math.exp(-pixels / WHEEL_PIXELS_PER_LOG_SCALE), this.#getScreenPoint(event));
  }
}
