/** Add, rename, merge and remove classes, as commands of the undo history. */

/**
 * @import {Command, CommandHistory} from "./command_history.js"
 * @import {ClassSummary} from "./types.js"
 */
import { callApi } from "./api_client.js";
import { waitUntilSaved } from "./sync.js";
import { IGNORE_CLASS_ID } from "./types.js";

export class ClassCommands {
  #history;
  #refreshState;
  #isEditPending = false;
  /** @type {Set<number>} */
  #classIds = new Set();

  /**
   * @param {CommandHistory} history
   * @param {() => Promise<void>} refreshState Fetches and applies the server's state.
   */
  constructor(history, refreshState) {
    this.#history = history;
    this.#refreshState = refreshState;
  }

  /**
   * Clear the history if another tab has removed a class, to which its commands may refer.
   * @param {ClassSummary[]} classes The server's current classes.
   */
  trackClasses(classes) {
    const classIds = new Set(classes.map(({ id }) => id));
    if (!this.#isEditPending && !this.#classIds.isSubsetOf(classIds)) this.#history.clear();
    this.#classIds = classIds;
  }

  /**
   * Add a class unless it exists, and return its ID.
   * @param {string} name
   */
  async addClass(name) {
    let classId = IGNORE_CLASS_ID;
    await this.#history.executeCommand(async () => {
      const previousIds = this.#classIds;
      classId = await this.#sendEdit("add_class", { name });
      if (previousIds.has(classId)) return null;
      const removal = { class_id: classId, target_class_id: IGNORE_CLASS_ID };
      return this.#createCommand(`adding the class ${name.trim()}`, "merge_class", removal);
    });
    return classId;
  }

  /**
   * @param {ClassSummary} source
   * @param {string} name
   */
  renameClass(source, name) {
    const description = `renaming ${source.name} to ${name.trim()}`;
    return this.#executeEdit(description, "rename_class", { class_id: source.id, name });
  }

  /**
   * @param {ClassSummary} source
   * @param {ClassSummary} target
   */
  mergeClass(source, target) {
    const parameters = { class_id: source.id, target_class_id: target.id };
    const description = `merging ${source.name} into ${target.name}`;
    return this.#executeEdit(description, "merge_class", parameters);
  }

  /** @param {ClassSummary} source A class without boxes. */
  removeClass(source) {
    const parameters = { class_id: source.id, target_class_id: IGNORE_CLASS_ID };
    return this.#executeEdit(`removing the class ${source.name}`, "merge_class", parameters);
  }

  /**
   * @param {string} description
   * @param {string} endpoint One that responds with the change that reverts it.
   * @param {object} parameters
   */
  #executeEdit(description, endpoint, parameters) {
    return this.#history.executeCommand(async () => {
      const change = await this.#sendEdit(endpoint, parameters);
      return this.#createCommand(description, "apply_class_change", { change });
    });
  }

  /**
   * Create a command from the request that undoes it. Each response holds the inverse change.
   * @param {string} description
   * @param {string} endpoint
   * @param {object} parameters
   * @returns {Command}
   */
  #createCommand(description, endpoint, parameters) {
    const applyInverse = async () => {
      parameters = { change: await this.#sendEdit(endpoint, parameters) };
      endpoint = "apply_class_change";
    };
    return { description, undo: applyInverse, redo: applyInverse };
  }

  /**
   * Send a request once all boxes are saved, then fetch the classes and boxes that it changed.
   * @param {string} endpoint
   * @param {object} parameters
   */
  async #sendEdit(endpoint, parameters) {
    await waitUntilSaved();
    this.#isEditPending = true;
    try {
      const response = await callApi(endpoint, parameters);
      await this.#refreshState();
      return response;
    } finally {
      this.#isEditPending = false;
    }
  }
}
