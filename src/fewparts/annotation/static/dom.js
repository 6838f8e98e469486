/** DOM helpers. Strings are only ever inserted as text nodes, never parsed as HTML. */

const TOAST_DURATION_MS = 4500;

/**
 * Return the element with this ID, typed as an input so that `value` and `disabled` type-check.
 * @param {string} id
 */
export function getElement(id) {
  return /** @type {HTMLInputElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function getDialog(id) {
  return /** @type {HTMLDialogElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} properties
 * @param {(Node | string)[]} children
 */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * Create a label for a file name, which is truncated at its start if it does not fit.
 * @param {string} name
 */
export function createFileNameLabel(name) {
  const text = createElement("bdi", {}, name);
  return createElement("span", { className: "truncate truncate-start" }, text);
}

/**
 * Format a count with its noun, as in "1 box" or "1,200 boxes".
 * @param {number} count
 * @param {string} singular
 */
export function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
}

/**
 * Set an element's text only if it differs, which preserves the user's text selection.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Set a menu's value only if it differs, since an assignment resets an open menu's highlight.
 * @param {{value: string}} select
 * @param {string} value
 */
export function setSelectValue(select, value) {
  if (select.value !== value) select.value = value;
}

/**
 * @template Item
 * @typedef {{element: Element, update?: (item: Item) => void}} Row
 */

/** @type {WeakMap<Element, Map<string, Row<any>>>} */
const rowsByContainer = new WeakMap();

/**
 * Make `container` hold one row per item. A row lives as long as its key, and is updated in place,
 * so its focus, its typed text and a click in progress all survive.
 * @template Item
 * @param {Element} container
 * @param {Item[]} items
 * @param {(item: Item, index: number) => string | number} getKey Equal keys are matched in order.
 * @param {(item: Item) => Row<Item>} createRow Its `update` is called on every render.
 */
export function renderKeyedList(container, items, getKey, createRow) {
  const previousRows = rowsByContainer.get(container) ?? new Map();
  /** @type {Map<string, Row<Item>>} */
  const rows = new Map();
  for (const [index, item] of items.entries()) {
    let key = `${getKey(item, index)}`;
    while (rows.has(key)) key += "\0";
    const row = previousRows.get(key) ?? createRow(item);
    row.update?.(item);
    rows.set(key, row);
  }
  rowsByContainer.set(container, rows);
  for (const [key, { element }] of previousRows) {
    if (!rows.has(key)) element.remove();
  }
  let nextElement = container.firstElementChild;
  for (const { element } of rows.values()) {
    if (element === nextElement) nextElement = element.nextElementSibling;
    else container.insertBefore(element, nextElement);
  }
}

/**
 * @param {Element} list
 * @param {string[]} lines
 */
export function renderTextList(list, lines) {
  const createRow = (/** @type {string} */ line) => ({ element: createElement("li", {}, line) });
  renderKeyedList(list, lines, (line) => line, createRow);
}

/**
 * @param {Element} table
 * @param {[string, string | number][]} rows Names and values.
 */
export function renderTable(table, rows) {
  renderKeyedList(
    table,
    rows,
    ([name]) => name,
    ([name]) => {
      const valueCell = createElement("td");
      return {
        element: createElement("tr", {}, createElement("td", {}, name), valueCell),
        update: ([, value]) => setText(valueCell, `${value}`),
      };
    },
  );
}

/**
 * Call `handler` in place of submitting a form.
 * @param {string} formId
 * @param {() => unknown} handler
 */
export function addSubmitHandler(formId, handler) {
  getElement(formId).addEventListener("submit", (event) => {
    event.preventDefault();
    handler();
  });
}

let toastTimerId = 0;

/** @param {string} message */
export function showToast(message) {
  const toast = getElement("toast");
  toast.textContent = message;
  toast.hidden = false;
  clearTimeout(toastTimerId);
  toastTimerId = window.setTimeout(() => {
    toast.hidden = true;
  }, TOAST_DURATION_MS);
}
