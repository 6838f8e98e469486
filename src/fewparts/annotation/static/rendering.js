/** Draw boxes: labels are solid, suggestions are dashed, and ignore regions are shaded. */

/**
 * @import {EditableBox} from "./box_tool.js"
 * @import {ClassList} from "./class_list.js"
 * @import {BoxXYXY, Point} from "./types.js"
 * @import {Viewport} from "./viewport.js"
 */
import { drawHandle, drawOutline, drawTextLabel } from "./canvas_drawing.js";
import { computeIntersectionArea } from "./geometry.js";
import { IGNORE_CLASS_ID } from "./types.js";

const MAX_TEXT_LABEL_COUNT = 60; // With more boxes in view, class names would hide the image.
const MAX_TEXT_TO_BOX_WIDTH_RATIO = 1.3;
const HIGHLIGHT_MARGIN_PIXELS = 22;
const MIN_SIDE_FOR_MIDDLE_HANDLE_PIXELS = 36;

/**
 * Add a rectangle to `path`, and return `path`.
 * @param {Path2D} path
 * @param {BoxXYXY} box
 */
function addRectangle(path, [x1, y1, x2, y2], margin = 0) {
  path.rect(x1 - margin, y1 - margin, x2 - x1 + 2 * margin, y2 - y1 + 2 * margin);
  return path;
}

/**
 * Return a box's class name, or for example "ignore car" for an ignore region of one class.
 * @param {ClassList} classList
 * @param {EditableBox} box
 */
function formatBoxName(classList, box) {
  const name = classList.getName(box.class_id);
  const ignoredClassId = "origin" in box ? box.ignored_class_id : undefined;
  return ignoredClassId ? `${name} ${classList.getName(ignoredClassId)}` : name;
}

/**
 * Draw the boxes that are in view, with their class names where there is room.
 * @param {CanvasRenderingContext2D} context
 * @param {Viewport} viewport
 * @param {ClassList} classList
 * @param {EditableBox[]} boxes
 */
export function drawBoxes(context, viewport, classList, boxes) {
  const canvasBox = [0, 0, ...viewport.canvasSize];
  const visibleBoxes = boxes
    .map((box) => ({ box, screenBox: viewport.toScreen(box.xyxy) }))
    .filter(({ screenBox }) => computeIntersectionArea(screenBox, canvasBox) > 0);
  for (const { box, screenBox } of visibleBoxes) {
    const path = addRectangle(new Path2D(), screenBox);
    if (box.class_id === IGNORE_CLASS_ID) {
      context.fillStyle = "#20242899";
      context.fill(path);
    }
    const style = { isDashed: "confidence" in box, lineWidth: 1.75 };
    drawOutline(context, path, classList.getColor(box.class_id), style);
  }
  if (classList.classes.length <= 1 || visibleBoxes.length > MAX_TEXT_LABEL_COUNT) return;
  for (const { box, screenBox } of visibleBoxes) {
    const name = formatBoxName(classList, box);
    const [x1, y1, x2] = screenBox;
    if (context.measureText(name).width > MAX_TEXT_TO_BOX_WIDTH_RATIO * (x2 - x1)) continue;
    context.globalAlpha = "confidence" in box ? 0.75 : 1;
    drawTextLabel(context, name, [x1, y1], classList.getColor(box.class_id));
  }
  context.globalAlpha = 1;
}

/**
 * Dim everything except the surroundings of `region`.
 * @param {CanvasRenderingContext2D} context
 * @param {Viewport} viewport
 * @param {BoxXYXY} region
 */
export function drawRegionHighlight(context, viewport, region) {
  const path = addRectangle(new Path2D(), [0, 0, ...viewport.canvasSize]);
  addRectangle(path, viewport.toScreen(region), HIGHLIGHT_MARGIN_PIXELS);
  context.fillStyle = "#0007";
  context.fill(path, "evenodd");
}

/**
 * Tint a hovered or selected box, and show its class and any confidence.
 * @param {CanvasRenderingContext2D} context
 * @param {Viewport} viewport
 * @param {ClassList} classList
 * @param {EditableBox} box
 * @param {{hasHandles: boolean}} options
 */
export function drawActiveBox(context, viewport, classList, box, { hasHandles }) {
  const screenBox = viewport.toScreen(box.xyxy);
  const [x1, y1, x2, y2] = screenBox;
  const color = classList.getColor(box.class_id);
  const confidenceText = "confidence" in box ? `? ${Math.round(box.confidence * 100)}%` : "";
  context.fillStyle = `${color}22`;
  context.fill(addRectangle(new Path2D(), screenBox));
  const text = formatBoxName(classList, box) + confidenceText;
  drawTextLabel(context, text, [x1, hasHandles ? y1 - 4 : y1], color);
  if (!hasHandles) return;
  for (const xFraction of getHandleFractions(x2 - x1)) {
    for (const yFraction of getHandleFractions(y2 - y1)) {
      if (xFraction === 0.5 && yFraction === 0.5) continue;
      drawHandle(context, [x1 + xFraction * (x2 - x1), y1 + yFraction * (y2 - y1)]);
    }
  }
}

/**
 * Return the positions of the handles along one side of a box, as fractions of its length.
 * @param {number} sideLength In screen pixels.
 */
function getHandleFractions(sideLength) {
  return sideLength > MIN_SIDE_FOR_MIDDLE_HANDLE_PIXELS ? [0, 0.5, 1] : [0, 1];
}

/**
 * Draw guide lines through the pointer, which help to find the box corner of a round object.
 * @param {CanvasRenderingContext2D} context
 * @param {Viewport} viewport
 * @param {Point} point
 */
export function drawCrosshair(context, viewport, point) {
  const [x, y] = viewport.toScreen(point).map(Math.round);
  const [width, height] = viewport.canvasSize;
  for (const [offset, color] of ["#fff8", "#0004"].entries()) {
    context.fillStyle = color;
    context.fillRect(x + offset, 0, 1, height);
    context.fillRect(0, y + offset, width, 1);
  }
}
