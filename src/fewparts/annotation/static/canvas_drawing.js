/** Drawing primitives. All coordinates are screen pixels. */

/** @import {Point} from "./types.js" */

/**
 * Draw text on a colored background, above and to the right of a point.
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {Point} position
 * @param {string} color
 */
export function drawTextLabel(context, text, [x, y], color) {
  const top = Math.max(y - 17, 0);
  context.fillStyle = color;
  context.fillRect(x - 1, top, context.measureText(text).width + 8, 16);
  context.fillStyle = "#000";
  context.fillText(text, x + 3, top + 12);
}

/**
 * Draw a square drag handle.
 * @param {CanvasRenderingContext2D} context
 * @param {Point} center
 */
export function drawHandle(context, [x, y]) {
  context.fillStyle = "#000";
  context.fillRect(x - 4, y - 4, 8, 8);
  context.fillStyle = "#fff";
  context.fillRect(x - 3, y - 3, 6, 6);
}

/**
 * Stroke a path over a wider dark stroke, so that it is visible on any background.
 * @param {CanvasRenderingContext2D} context
 * @param {Path2D} path
 * @param {string} color
 * @param {{isDashed?: boolean, lineWidth?: number}} style
 */
export function drawOutline(context, path, color, { isDashed = false, lineWidth = 2 } = {}) {
  context.setLineDash(isDashed ? [6, 5] : []);
  context.strokeStyle = "#000a";
  context.lineWidth = lineWidth + 1.5;
  context.stroke(path);
  context.strokeStyle = color;
  context.lineWidth = lineWidth;
  context.stroke(path);
}
