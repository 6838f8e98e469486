/** The Scene panel of the Count view: the list of shapes, and the results of the last count. */

/**
 * @import {SceneTool} from "./scene_tool.js"
 * @import {CountTotals, SceneShape, ServerState} from "./types.js"
 */
import {
  createElement,
  getElement,
  renderKeyedList,
  renderTable,
  renderTextList,
  setSelectValue,
  setText,
} from "./dom.js";
import { SHAPE_COLORS, SHAPE_TYPES } from "./scene_tool.js";
import { parseCoordinate, SyncedInput } from "./synced_input.js";

const MAX_NAME_LENGTH = 100; // Also enforced in `schemas.py`.

/** @typedef {{shape: SceneShape, index: number}} IndexedShape */

/**
 * @param {SceneTool} sceneTool
 * @param {ServerState} state
 */
export function renderCountPanel(sceneTool, state) {
  // A shape has no ID. Its points identify it, since no input of its row changes them.
  renderKeyedList(
    getElement("shape-list"),
    sceneTool.shapes.map((shape, index) => ({ shape, index })),
    ({ shape }) => `${shape.kind} ${shape.points}`,
    (item) => createShapeRow(sceneTool, item),
  );
  for (const shapeType of SHAPE_TYPES) {
    getElement(`tool-${shapeType}`).ariaPressed = `${shapeType === sceneTool.shapeType}`;
  }
  setSelectValue(getElement("anchor"), sceneTool.document.value.anchor);
  getElement("current-video-row").hidden = state.video_count < 2;
  getElement("count").disabled = state.requested_task !== null;
  setText(getElement("count"), state.requested_task === "count" ? "Counting…" : "Count");
  renderCountResults(state);
}

/** Return why a typed position is invalid, or "". The focused input may be incomplete. */
export function findShapeInputError() {
  const input = getElement("shape-list").querySelector("input:invalid:not(:focus)");
  return input instanceof HTMLInputElement ? input.validationMessage : "";
}

/**
 * @param {SceneTool} sceneTool
 * @param {IndexedShape} item
 */
function createShapeRow(sceneTool, item) {
  const shapeType = item.shape.kind;
  const swatch = createElement("kbd", { title: shapeType });
  swatch.style.background = SHAPE_COLORS[shapeType];
  const nameInput = new SyncedInput(
    { maxLength: MAX_NAME_LENGTH },
    (text, /** @type {string} */ nameAtFocus) => ({ value: text.trim() || nameAtFocus }),
    (name, groupId) => sceneTool.updateShape(item.index, { name }, groupId),
  );
  const positionInputs = ["east", "north"].map((direction, axis) => ({
    direction,
    input: new SyncedInput({ placeholder: `m ${direction}` }, parseCoordinate, (value, groupId) =>
      sceneTool.updateShape(item.index, { metres: item.shape.metres.with(axis, value) }, groupId),
    ),
  }));
  const isGroundPoint = shapeType === "ground";
  const inputs = isGroundPoint ? positionInputs.map(({ input }) => input) : [nameInput];
  const deleteButton = createElement("button", {}, "×");
  deleteButton.onclick = () => sceneTool.deleteShape(item.index);
  const children = [swatch, ...inputs.map(({ element }) => element), deleteButton];
  return {
    element: createElement("li", { className: "row" }, ...children),
    /** @param {IndexedShape} newItem */
    update(newItem) {
      item = newItem;
      const { name, metres: position } = item.shape;
      setText(swatch, isGroundPoint ? name.replace(/\D/g, "") : "");
      deleteButton.ariaLabel = `Delete ${name}`;
      nameInput.element.ariaLabel = `The name of ${name}`;
      nameInput.setValue(name);
      for (const [axis, { direction, input }] of positionInputs.entries()) {
        input.element.ariaLabel = `Meters ${direction} of ${name}`;
        input.setValue(position[axis]);
      }
    },
  };
}

/** @param {ServerState} state */
function renderCountResults({ results: { count }, is_count_stale: isStale }) {
  const results = getElement("count-results");
  const wasCurrent = !results.hidden && getElement("count-stale").hidden;
  results.hidden = !count;
  if (!count) return;
  results.classList.toggle("stale", isStale);
  getElement("count-stale").hidden = !isStale;
  renderTextList(getElement("count-warnings"), count.warnings);
  renderTable(getElement("count-totals"), listTotals(count.totals));
  setText(getElement("report-path"), count.report_path);
  setText(getElement("count-command"), count.command);
  const isTyping = getElement("shape-list").matches(":focus-within");
  if (!isStale && !wasCurrent && !isTyping) results.scrollIntoView({ block: "nearest" });
}

/**
 * Return [description, count] rows. A line or zone without any count has one row with 0.
 * @param {CountTotals} totals
 */
function listTotals({ lines, visits, objects }) {
  /** @type {[string, number][]} */
  const rows = [];
  /**
   * @param {string} description
   * @param {[string, number][]} groupRows
   */
  function addGroup(description, groupRows) {
    const nonzeroRows = groupRows.filter(([, count]) => count);
    if (nonzeroRows.length) rows.push(...nonzeroRows);
    else rows.push([description, 0]);
  }
  /**
   * @param {string} description
   * @param {Record<string, number>} countsByClass
   * @returns {[string, number][]}
   */
  const listByClass = (description, countsByClass) =>
    Object.entries(countsByClass).map(([name, count]) => [`${description}: ${name}`, count]);

  for (const [line, countsByDirection] of Object.entries(lines)) {
    const lineRows = Object.entries(countsByDirection).flatMap(([direction, countsByClass]) =>
      listByClass(`${line}, ${direction}`, countsByClass),
    );
    addGroup(line, lineRows);
  }
  for (const [zone, visitsByClass] of Object.entries(visits)) {
    const entryCounts = Object.entries(visitsByClass).map(([name, { entered }]) => [name, entered]);
    addGroup(`into ${zone}`, listByClass(`into ${zone}`, Object.fromEntries(entryCounts)));
  }
  addGroup("seen in all", listByClass("seen in all", objects));
  return rows;
}
