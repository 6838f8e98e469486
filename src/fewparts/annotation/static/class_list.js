/** The class list: names, colors, number keys, and the dialog that renames and merges classes. */

/**
 * @import {ClassCommands} from "./class_commands.js"
 * @import {ClassSummary} from "./types.js"
 */
import {
  addSubmitHandler,
  createElement,
  getDialog,
  getElement,
  renderKeyedList,
  setSelectValue,
  setText,
} from "./dom.js";
import { IGNORE_CLASS_ID } from "./types.js";

// Bright, so that they are visible on photographs and behind black text.
const CLASS_COLORS = [
  "#3ddc84",
  "#ffb020",
  "#4cc3ff",
  "#ff6ec7",
  "#f5f04a",
  "#b79cff",
  "#ff7a5c",
  "#2ff0dc",
  "#c2f070",
  "#ffc9a8",
  "#8fa8ff",
  "#ffffff",
];
const IGNORE_REGION_COLOR = "#b8bec4";
const IGNORE_REGION_ROW = { id: IGNORE_CLASS_ID, name: "Ignore a region" };

/** The keys that select the first ten classes, in order. */
export const CLASS_SHORTCUT_DIGITS = "1234567890";

export class ClassList {
  /** @type {ClassSummary[]} */
  classes = [];
  /**
   * The class of the next box.
   * @type {number | null}
   */
  currentClassId = null;
  /** @type {Record<number, number>} */
  #boxCounts = {};
  /** @type {ClassSummary} */
  #dialogClass = IGNORE_REGION_ROW;
  #onSelect;

  /**
   * @param {ClassCommands} commands
   * @param {(classId: number) => void} onSelect Called when the user selects an existing class.
   */
  constructor(commands, onSelect) {
    this.commands = commands;
    this.#onSelect = onSelect;
    addSubmitHandler("new-class-form", () => this.#submitNewClass());
    addSubmitHandler("rename-form", () =>
      this.#submitDialog(commands.renameClass(this.#dialogClass, getElement("class-name").value)),
    );
    addSubmitHandler("merge-form", () => {
      const id = Number(getElement("merge-target").value);
      this.#submitDialog(commands.mergeClass(this.#dialogClass, { id, name: this.getName(id) }));
    });
    getElement("remove-class").onclick = () =>
      this.#submitDialog(commands.removeClass(this.#dialogClass));
    getElement("current-class").onchange = () =>
      this.selectClass(Number(getElement("current-class").value));
  }

  /**
   * Return a class's name, or "" if it no longer exists.
   * @param {number} classId
   */
  getName(classId) {
    if (classId === IGNORE_CLASS_ID) return "ignore";
    return this.classes.find(({ id }) => id === classId)?.name ?? "";
  }

  /** @param {number} classId */
  getColor(classId) {
    if (classId === IGNORE_CLASS_ID) return IGNORE_REGION_COLOR;
    return CLASS_COLORS[(classId - 1) % CLASS_COLORS.length];
  }

  /**
   * Return whether any finished image has a box of this class.
   * @param {number | null} classId
   */
  hasTrainingExamples(classId) {
    return classId !== null && classId in this.#boxCounts;
  }

  /** @param {number} classId */
  selectClass(classId) {
    this.currentClassId = classId;
    this.#renderRows();
    this.#onSelect(classId);
  }

  /**
   * @param {ClassSummary[]} classes
   * @param {Record<number, number>} boxCounts Objects in finished images, by class ID.
   */
  setClasses(classes, boxCounts) {
    this.classes = classes;
    this.#boxCounts = boxCounts;
    if (this.currentClassId === null || !this.getName(this.currentClassId)) {
      this.currentClassId = classes[0]?.id ?? null;
    }
    this.#renderRows();
  }

  /** Add the typed class for the next box. Unlike `selectClass`, this relabels no box. */
  async #submitNewClass() {
    const input = getElement("new-class-name");
    const name = input.value;
    getElement("canvas").focus();
    if (!name.trim()) return;
    this.currentClassId = await this.commands.addClass(name);
    if (input.value === name) input.value = "";
    this.#renderRows();
  }

  #renderRows() {
    const rows = [...this.classes, IGNORE_REGION_ROW];
    const getKey = (/** @type {ClassSummary} */ { id }) => id;
    renderKeyedList(getElement("class-list"), rows, getKey, ({ id }) => this.#createRow(id));
    const menu = getElement("current-class");
    renderKeyedList(menu, rows, getKey, ({ id }) => {
      const element = new Option("", `${id}`);
      return { element, update: ({ name }) => setText(element, name) };
    });
    setSelectValue(menu, `${this.currentClassId ?? ""}`);
    menu.style.borderLeftColor = this.getColor(this.currentClassId ?? 1);
  }

  /** @param {number} classId */
  #createRow(classId) {
    const isIgnoreRow = classId === IGNORE_CLASS_ID;
    const swatch = createElement("kbd");
    swatch.style.background = this.getColor(classId);
    const nameLabel = createElement("span", { className: "truncate" });
    const countLabel = createElement("span", { className: "muted" });
    const properties = { className: "select-class", onclick: () => this.selectClass(classId) };
    const selectButton = createElement("button", properties, swatch, nameLabel, countLabel);
    const editButton = createElement("button", { onclick: () => this.#openDialog(classId) }, "…");
    return {
      element: createElement("li", {}, selectButton, ...(isIgnoreRow ? [] : [editButton])),
      /** @param {ClassSummary} summary */
      update: (summary) => {
        const digit = CLASS_SHORTCUT_DIGITS[this.classes.indexOf(summary)] ?? "";
        setText(swatch, isIgnoreRow ? "I" : digit);
        setText(nameLabel, summary.name);
        setText(countLabel, `${this.#boxCounts[classId] ?? ""}`);
        selectButton.ariaPressed = `${classId === this.currentClassId}`;
        editButton.title = `Rename or merge ${summary.name}`;
        editButton.ariaLabel = editButton.title;
      },
    };
  }

  /** @param {number} classId */
  #openDialog(classId) {
    const mergeOptions = this.classes
      .filter(({ id }) => id !== classId)
      .map(({ id, name }) => new Option(`into ${name}`, `${id}`));
    this.#dialogClass = { id: classId, name: this.getName(classId) };
    getElement("class-title").textContent = this.#dialogClass.name;
    getElement("class-name").value = this.#dialogClass.name;
    getElement("class-error").textContent = "";
    getElement("merge-target").replaceChildren(...mergeOptions);
    getElement("merge-form").hidden = !mergeOptions.length;
    getElement("remove-class").hidden = this.hasTrainingExamples(classId);
    getDialog("class-dialog").showModal();
    getElement("class-name").select();
  }

  /**
   * Close the dialog once an edit completes, or show its error in the dialog.
   * @param {Promise<void>} edit
   */
  async #submitDialog(edit) {
    try {
      await edit;
      getDialog("class-dialog").close();
    } catch (error) {
      getElement("class-error").textContent = /** @type {Error} */ (error).message;
    }
  }
}
