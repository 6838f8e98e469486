/** Operations on points and boxes. An "edge" is an index into a box's [x1, y1, x2, y2]. */

/** @import {BoxXYXY, Point, Size} from "./types.js" */

/** Dragging all edges moves a box. This array is compared by identity. */
export const ALL_EDGES = [0, 1, 2, 3];
export const BOTTOM_RIGHT_EDGES = [2, 3];

/**
 * @param {number} value
 * @param {number} min
 * @param {number} max
 */
export function clamp(value, min, max) {
  return Math.min(Math.max(value, min), max);
}

/**
 * @param {Point} a
 * @param {Point} b
 */
export function computeDistance(a, b) {
  return Math.hypot(a[0] - b[0], a[1] - b[1]);
}

/** @param {BoxXYXY} box */
export function computeArea([x1, y1, x2, y2]) {
  return (x2 - x1) * (y2 - y1);
}

/**
 * @param {BoxXYXY} a
 * @param {BoxXYXY} b
 */
export function computeIntersectionArea(a, b) {
  const width = Math.min(a[2], b[2]) - Math.max(a[0], b[0]);
  if (width <= 0) return 0;
  const height = Math.min(a[3], b[3]) - Math.max(a[1], b[1]);
  return width * Math.max(height, 0);
}

/**
 * Return the intersection over union.
 * @param {BoxXYXY} a
 * @param {BoxXYXY} b
 */
export function computeIou(a, b) {
  const intersection = computeIntersectionArea(a, b);
  if (!intersection) return 0;
  return intersection / (computeArea(a) + computeArea(b) - intersection);
}

/**
 * @param {BoxXYXY} box
 * @param {Point} point
 */
export function containsPoint([x1, y1, x2, y2], [x, y], margin = 0) {
  return x >= x1 - margin && x <= x2 + margin && y >= y1 - margin && y <= y2 + margin;
}

/**
 * Return the smallest box that contains all of `boxes`, of which there must be at least one.
 * @param {BoxXYXY[]} boxes
 */
export function computeBoundingBox(boxes) {
  return boxes.reduce((bounds, box) =>
    bounds.map((value, edge) => (edge < 2 ? Math.min : Math.max)(value, box[edge])),
  );
}

/**
 * Order a box's corners, clip it to the image, and round it to 0.01 pixels as the server does.
 * @param {BoxXYXY} box
 * @param {Size} imageSize
 */
export function normalizeBox([x1, y1, x2, y2], imageSize) {
  const ordered = [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
  return ordered.map((value, edge) => Math.round(clamp(value, 0, imageSize[edge % 2]) * 100) / 100);
}

/**
 * Return whether a box is at least one pixel wide and high. Training skips smaller ones.
 * @param {BoxXYXY} box
 */
export function hasMinimumSize([x1, y1, x2, y2]) {
  return x2 - x1 >= 1 && y2 - y1 >= 1;
}

/**
 * Return `box` with some edges shifted. A box that moves as a whole stops at the image border.
 * @param {BoxXYXY} box
 * @param {number[]} edges
 * @param {Point} offset
 * @param {Size} imageSize
 */
export function moveEdges(box, edges, offset, imageSize) {
  const allowedOffset =
    edges === ALL_EDGES
      ? offset.map((value, axis) => clamp(value, -box[axis], imageSize[axis] - box[axis + 2]))
      : offset;
  const movedBox = box.map((value, edge) =>
    edges.includes(edge) ? value + allowedOffset[edge % 2] : value,
  );
  return normalizeBox(movedBox, imageSize);
}

/**
 * Return the edges that a drag from `point` moves: `ALL_EDGES` in the interior, null outside.
 *
 * An edge reaches at most a quarter of the way into the box, so that a small box can be moved.
 * @param {BoxXYXY} box
 * @param {Point} point
 * @param {number} hitRadius
 */
export function findEdgesAtPoint(box, point, hitRadius) {
  if (!containsPoint(box, point, hitRadius)) return null;
  const edges = ALL_EDGES.filter((edge) => {
    const axis = edge % 2;
    const inwardDistance = (point[axis] - box[edge]) * (edge < 2 ? 1 : -1);
    return inwardDistance <= Math.min(hitRadius, (box[axis + 2] - box[axis]) / 4);
  });
  return edges.length ? edges : ALL_EDGES;
}
