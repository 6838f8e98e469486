/** The tool that draws counting lines, zones and ground points. */

/**
 * @import {CommandHistory} from "./command_history.js"
 * @import {SyncedDocument} from "./sync.js"
 * @import {Point, SceneDraft, SceneShape, ShapeType} from "./types.js"
 * @import {DragHandler, Viewport} from "./viewport.js"
 */
import { drawHandle, drawOutline, drawTextLabel } from "./canvas_drawing.js";
import { clamp, computeBoundingBox, computeDistance } from "./geometry.js";
import { drawCrosshair } from "./rendering.js";

/** @typedef {{shapeIndex: number, pointIndex: number}} Vertex */

/** @type {ShapeType[]} */
export const SHAPE_TYPES = ["line", "zone", "ground"];
export const SHAPE_COLORS = { line: "#f5f04a", zone: "#4cc3ff", ground: "#ff6ec7" };
const DEFAULT_NAME_PREFIXES = { line: "line", zone: "zone", ground: "point" };
const VERTEX_HIT_RADIUS_SCALE = 1.5;
const GROUND_POINT_RADIUS_PIXELS = 9;
const KEYBOARD_STEP_PIXELS = 20; // On the screen.

export class SceneTool {
  /**
   * The type of the next shape.
   * @type {ShapeType}
   */
  shapeType = "line";
  #viewport;
  #history;
  #onChange;
  /** @type {number | null} */
  #selectedIndex = null;
  /**
   * The vertex of the selected shape that the arrow keys move.
   * @type {number | null}
   */
  #selectedPointIndex = null;
  /** Whether the arrow keys, rather than a pointer, have set `#pointerPosition`. */
  #hasKeyboardCursor = false;
  /**
   * The vertices of the shape that is being drawn.
   * @type {Point[]}
   */
  #pendingPoints = [];
  /** @type {Point | null} */
  #pointerPosition = null;
  /** @type {Vertex | null} */
  #draggedVertex = null;

  /**
   * @param {Viewport} viewport
   * @param {SyncedDocument<SceneDraft>} document
   * @param {CommandHistory} history
   * @param {() => void} onChange Called when the selection or the shape type changes.
   */
  constructor(viewport, document, history, onChange) {
    this.document = document;
    this.#history = history;
    this.#viewport = viewport;
    this.#onChange = onChange;
  }

  /** The shapes, with their points in the pixels of the scene's `size`. */
  get shapes() {
    return this.document.value.shapes;
  }

  get hasSelection() {
    return this.#selectedIndex !== null && this.#selectedIndex < this.shapes.length;
  }

  /** The image size to which the points refer. That of an empty scene is the open image's. */
  get #sceneSize() {
    return (this.shapes.length ? this.document.value.size : null) ?? this.#viewport.imageSize;
  }

  /** The open image's pixels per scene pixel, by axis. Videos may differ in frame size. */
  get #sceneScales() {
    return this.#viewport.imageSize.map((length, axis) => length / this.#sceneSize[axis]);
  }

  /** @returns {Vertex | null} */
  get #selectedVertex() {
    const shapeIndex = this.#selectedIndex;
    const pointIndex = this.#selectedPointIndex;
    if (shapeIndex === null || pointIndex === null) return null;
    return this.shapes[shapeIndex]?.points[pointIndex] ? { shapeIndex, pointIndex } : null;
  }

  /** @param {ShapeType} shapeType */
  setShapeType(shapeType) {
    this.shapeType = shapeType;
    this.clearSelection();
  }

  /** @param {string} anchor */
  setAnchor(anchor) {
    this.#history.editDocument("changing the anchor", this.document, { anchor });
  }

  /** Deselect, and discard the shape that is being drawn. */
  clearSelection() {
    this.#selectVertex(null);
  }

  /**
   * @param {number} index
   * @param {Partial<SceneShape>} changes A name or a position in meters.
   * @param {symbol} groupId Consecutive edits with the same ID are undone together.
   */
  updateShape(index, changes, groupId) {
    const shape = this.shapes[index];
    const shapes = this.shapes.with(index, { ...shape, ...changes });
    this.#history.editDocument(`editing ${shape.name}`, this.document, { shapes }, groupId);
  }

  /** @param {number | null} index With null, only the selection is cleared. */
  deleteShape(index) {
    this.clearSelection();
    if (index === null || !this.shapes[index]) return;
    const shapes = this.shapes.toSpliced(index, 1);
    this.#history.editDocument(`deleting ${this.shapes[index].name}`, this.document, { shapes });
  }

  /** @param {SceneShape[]} shapes */
  scrollShapesIntoView(shapes) {
    const points = shapes.flatMap((shape) => this.#getImagePoints(shape));
    if (!points.length) return;
    const boxes = points.map((point) => [...point, ...point]);
    this.#viewport.scrollBoxIntoView(computeBoundingBox(boxes));
  }

  /**
   * Move the selected vertex, or else the keyboard cursor.
   * @param {Point} direction
   * @param {{isFine: boolean}} options Move by one image pixel.
   */
  moveByKeyboard(direction, { isFine }) {
    const step = isFine ? 1 : Math.max(KEYBOARD_STEP_PIXELS / this.#viewport.scale, 1);
    const vertex = this.#selectedVertex;
    const start = vertex ? this.#getVertexPosition(vertex) : this.#getCursorPosition();
    const end = this.#snapToPixel(start.map((value, axis) => value + direction[axis] * step));
    if (vertex) this.#moveVertex(vertex, end);
    this.#setKeyboardCursor(end);
  }

  /** Click at the keyboard cursor. Without one, close the pending zone or show the cursor. */
  clickAtCursor() {
    const position = this.#getCursorPosition();
    if (this.#selectedVertex) this.clearSelection();
    else if (this.#hasKeyboardCursor) this.handleClick(position, true);
    else if (this.#pendingPoints.length) this.closePendingZone();
    this.#setKeyboardCursor(position);
  }

  /**
   * Select the next or previous vertex of the scene, wrapping around.
   * @param {1 | -1} step
   */
  selectAdjacentVertex(step) {
    const vertices = this.shapes.flatMap(({ points }, shapeIndex) =>
      points.map((_, pointIndex) => ({ shapeIndex, pointIndex })),
    );
    const selectedIndex = vertices.findIndex(
      ({ shapeIndex, pointIndex }) =>
        shapeIndex === this.#selectedIndex && pointIndex === this.#selectedPointIndex,
    );
    const index = selectedIndex < 0 ? Math.min(step, 0) : selectedIndex + step;
    const vertex = vertices.at(index % vertices.length);
    if (!vertex) return;
    this.#selectVertex(vertex);
    this.#setKeyboardCursor(this.#getVertexPosition(vertex));
  }

  deleteSelection() {
    this.scrollShapesIntoView(this.shapes.filter((_, index) => index === this.#selectedIndex));
    this.deleteShape(this.#selectedIndex);
  }

  /** Add the zone that is being drawn, if it has at least three vertices. */
  closePendingZone() {
    if (this.#pendingPoints.length >= 3) this.#addPendingShape();
  }

  /**
   * Move the vertex at `start`, or else draw a segment from there.
   * @param {Point} start
   * @param {boolean} ignoreExisting
   * @returns {DragHandler}
   */
  startDrag(start, ignoreExisting) {
    const isDrawing = this.#pendingPoints.length > 0;
    const vertex = ignoreExisting || isDrawing ? null : this.#findVertexAtPoint(start);
    if (vertex) {
      this.#selectVertex(vertex);
    } else if (!isDrawing && this.shapeType !== "ground") {
      this.#pendingPoints = [this.#snapToPixel(start)];
    }
    this.#draggedVertex = vertex;
    return {
      onMove: (point) => {
        this.#pointerPosition = point;
      },
      onEnd: (isCompleted) => {
        const end = this.#snapToPixel(this.#pointerPosition ?? start);
        this.#draggedVertex = null;
        if (!isCompleted) {
          this.#pendingPoints = [];
        } else if (vertex) {
          this.#moveVertex(vertex, end);
        } else {
          this.handleClick(end, true);
        }
      },
    };
  }

  /**
   * Select the shape with a vertex at `point`, close the pending zone, or add a vertex.
   * @param {Point} point
   * @param {boolean} ignoreExisting
   */
  handleClick(point, ignoreExisting) {
    const isDrawing = this.#pendingPoints.length > 0;
    const vertex = ignoreExisting || isDrawing ? null : this.#findVertexAtPoint(point);
    if (vertex) {
      this.#selectVertex(vertex);
    } else if (this.#pendingPoints.some((pending) => this.#isWithinHitRadius(pending, point))) {
      this.closePendingZone();
    } else {
      this.#pendingPoints = [...this.#pendingPoints, this.#snapToPixel(point)];
      const isComplete = this.shapeType === "ground" || (this.shapeType === "line" && isDrawing);
      if (isComplete) this.#addPendingShape();
    }
  }

  handleDoubleClick() {
    this.closePendingZone();
  }

  /**
   * Remove the last pending vertex, or else delete the shape with a vertex at `point`.
   * @param {Point} point
   */
  handleRightClick(point) {
    if (this.#pendingPoints.length) this.#pendingPoints = this.#pendingPoints.slice(0, -1);
    else this.deleteShape(this.#findVertexAtPoint(point)?.shapeIndex ?? null);
  }

  /** @param {Point | null} point */
  handleHover(point) {
    this.#pointerPosition = point;
    this.#hasKeyboardCursor = false;
    const canDrag = point && !this.#pendingPoints.length && this.#findVertexAtPoint(point);
    return canDrag ? "move" : "crosshair";
  }

  /** @param {CanvasRenderingContext2D} context */
  draw(context) {
    const pointer = this.#pointerPosition && this.#snapToPixel(this.#pointerPosition);
    const vertex = this.#draggedVertex;
    if (pointer && this.#hasKeyboardCursor) drawCrosshair(context, this.#viewport, pointer);
    for (const [index, shape] of this.shapes.entries()) {
      let points = this.#getImagePoints(shape);
      if (pointer && vertex?.shapeIndex === index) points = points.with(vertex.pointIndex, pointer);
      this.#drawShape(context, { ...shape, points }, index === this.#selectedIndex);
    }
    if (this.#pendingPoints.length) {
      const points = pointer ? [...this.#pendingPoints, pointer] : this.#pendingPoints;
      this.#drawShape(context, { kind: this.shapeType, name: "", points, metres: [] }, false);
    }
  }

  /** @param {Vertex | null} vertex */
  #selectVertex(vertex) {
    this.#selectedIndex = vertex?.shapeIndex ?? null;
    this.#selectedPointIndex = vertex?.pointIndex ?? null;
    this.#pendingPoints = [];
    this.#onChange();
  }

  #getCursorPosition() {
    const viewport = this.#viewport;
    return this.#snapToPixel(this.#pointerPosition ?? viewport.toImage(viewport.canvasCenter));
  }

  /** @param {Point} position */
  #setKeyboardCursor(position) {
    this.#pointerPosition = position;
    this.#hasKeyboardCursor = true;
    this.#viewport.scrollBoxIntoView([...position, ...position]);
    this.#viewport.requestRedraw();
  }

  /**
   * Return a shape's points in the pixels of the open image.
   * @param {SceneShape} shape
   */
  #getImagePoints({ points }) {
    const scales = this.#sceneScales;
    return points.map((point) => point.map((value, axis) => value * scales[axis]));
  }

  /** @param {Vertex} vertex */
  #getVertexPosition({ shapeIndex, pointIndex }) {
    return this.#getImagePoints(this.shapes[shapeIndex])[pointIndex];
  }

  /** @param {Point} imagePoint */
  #toScenePoint(imagePoint) {
    const scales = this.#sceneScales;
    return imagePoint.map((value, axis) => Math.round((100 * value) / scales[axis]) / 100);
  }

  /**
   * @param {Vertex} vertex
   * @param {Point} imagePoint
   */
  #moveVertex({ shapeIndex, pointIndex }, imagePoint) {
    const shape = this.shapes[shapeIndex];
    const points = shape.points.with(pointIndex, this.#toScenePoint(imagePoint));
    this.#editGeometry(`moving ${shape.name}`, this.shapes.with(shapeIndex, { ...shape, points }));
  }

  /**
   * Replace the shapes. A scene that has no size yet takes the open image's.
   * @param {string} description
   * @param {SceneShape[]} shapes
   */
  #editGeometry(description, shapes) {
    this.#history.editDocument(description, this.document, { shapes, size: this.#sceneSize });
  }

  /** Add and select the shape that is being drawn, under the first unused default name. */
  #addPendingShape() {
    const usedNames = new Set(this.shapes.map((shape) => shape.name));
    const prefix = DEFAULT_NAME_PREFIXES[this.shapeType];
    let number = 1;
    while (usedNames.has(`${prefix} ${number}`)) number++;
    const shape = {
      kind: this.shapeType,
      name: `${prefix} ${number}`,
      points: this.#pendingPoints.map((point) => this.#toScenePoint(point)),
      metres: [null, null],
    };
    this.#pendingPoints = [];
    this.#selectedIndex = this.shapes.length;
    this.#selectedPointIndex = null;
    this.#editGeometry(`adding ${shape.name}`, [...this.shapes, shape]);
  }

  /**
   * Return the nearest whole-pixel position inside the image.
   * @param {Point} point
   */
  #snapToPixel(point) {
    return point.map((value, axis) => Math.round(clamp(value, 0, this.#viewport.imageSize[axis])));
  }

  /**
   * @param {Point} a
   * @param {Point} b
   */
  #isWithinHitRadius(a, b) {
    return computeDistance(a, b) <= VERTEX_HIT_RADIUS_SCALE * this.#viewport.hitRadius;
  }

  /**
   * @param {Point} point
   * @returns {Vertex | null}
   */
  #findVertexAtPoint(point) {
    for (const [shapeIndex, shape] of this.shapes.entries()) {
      const points = this.#getImagePoints(shape);
      const pointIndex = points.findIndex((vertex) => this.#isWithinHitRadius(vertex, point));
      if (pointIndex >= 0) return { shapeIndex, pointIndex };
    }
    return null;
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {SceneShape} shape One without a name is still being drawn, and is dashed and open.
   * @param {boolean} isSelected
   */
  #drawShape(context, { kind: shapeType, name, points }, isSelected) {
    const screenPoints = points.map((point) => this.#viewport.toScreen(point));
    const [firstX, firstY] = screenPoints[0];
    const color = SHAPE_COLORS[shapeType];
    const path = new Path2D();
    if (shapeType === "ground") {
      path.arc(firstX, firstY, GROUND_POINT_RADIUS_PIXELS, 0, 2 * Math.PI);
    } else {
      for (const [x, y] of screenPoints) path.lineTo(x, y);
    }
    if (shapeType === "zone") {
      if (name) path.closePath();
      context.fillStyle = `${color}30`;
      context.fill(path);
    }
    drawOutline(context, path, color, { isDashed: !name, lineWidth: isSelected ? 4 : 2.5 });
    for (const point of screenPoints) drawHandle(context, point);
    if (name) drawTextLabel(context, name, [firstX + 10, firstY - 6], color);
  }
}
