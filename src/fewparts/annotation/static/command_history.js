/** The page's single undo history, for boxes, Done, classes and the scene. */

/** @import {SyncedDocument} from "./sync.js" */
import { ApiError, UNPROCESSABLE_STATUS } from "./api_client.js";
import { showToast } from "./dom.js";
import { mergeDocuments } from "./sync.js";

/**
 * An edit that has been applied.
 * @typedef {object} Command
 * @property {string} description Completes "Undo …".
 * @property {() => void | Promise<void>} undo
 * @property {() => void | Promise<void>} redo
 */

/**
 * An edit of an image's annotations or of the scene. It merges, so it keeps other tabs' edits.
 * @template {{revision: string}} T
 */
export class DocumentCommand {
  /**
   * @param {string} description
   * @param {SyncedDocument<T>} document
   * @param {T} after
   * @param {symbol | undefined} groupId
   */
  constructor(description, document, after, groupId) {
    this.description = description;
    this.document = document;
    this.before = document.value;
    this.after = after;
    this.groupId = groupId;
  }

  undo() {
    this.document.setValue(mergeDocuments(this.after, this.before, this.document.value));
  }

  redo() {
    this.document.setValue(mergeDocuments(this.before, this.after, this.document.value));
  }
}

export class CommandHistory {
  /** @type {Command[]} */
  #undoStack = [];
  /** @type {Command[]} */
  #redoStack = [];
  #queue = Promise.resolve();
  #pendingCount = 0;
  #revealCommand;
  #onChange;

  /**
   * @param {(command: Command) => Promise<boolean>} revealCommand Shows what `command` changes,
   *   and returns whether it is in view. A command is replayed only if it is.
   * @param {() => void} onChange Called when the stacks or `isBusy` change.
   */
  constructor(revealCommand, onChange) {
    this.#revealCommand = revealCommand;
    this.#onChange = onChange;
  }

  get nextUndoCommand() {
    return this.#undoStack.at(-1);
  }

  get nextRedoCommand() {
    return this.#redoStack.at(-1);
  }

  /** Whether an operation that waits for the server has not completed. */
  get isBusy() {
    return this.#pendingCount > 0;
  }

  /**
   * Set some fields of a document as one command.
   * @template {{revision: string}} T
   * @param {string} description
   * @param {SyncedDocument<T>} document
   * @param {Partial<T>} changes
   * @param {symbol} [groupId] Consecutive edits with the same ID are undone together.
   */
  editDocument(description, document, changes, groupId) {
    const after = { ...document.value, ...changes };
    const previous = this.nextUndoCommand;
    if (groupId && previous instanceof DocumentCommand && previous.groupId === groupId) {
      previous.after = { ...previous.after, ...changes };
    } else {
      this.#undoStack.push(new DocumentCommand(description, document, after, groupId));
    }
    this.#redoStack = [];
    document.setValue(after);
  }

  /**
   * Apply an edit on the server, after all earlier operations.
   * @param {() => Promise<Command | null>} applyEdit Returns null if nothing changed.
   */
  executeCommand(applyEdit) {
    return this.#enqueueOperation(async () => {
      const command = await applyEdit();
      if (!command) return;
      this.#undoStack.push(command);
      this.#redoStack = [];
    });
  }

  undo() {
    return this.#enqueueOperation(() => this.#replayCommand("undo"));
  }

  redo() {
    return this.#enqueueOperation(() => this.#replayCommand("redo"));
  }

  clear() {
    this.#undoStack = [];
    this.#redoStack = [];
  }

  /** @param {"undo" | "redo"} direction */
  async #replayCommand(direction) {
    const isUndo = direction === "undo";
    const getSource = () => (isUndo ? this.#undoStack : this.#redoStack);
    const command = getSource().at(-1);
    if (!command || !(await this.#revealCommand(command))) return;
    if (command !== getSource().at(-1)) return; // The user edited while the image was loading.
    const source = getSource();
    const target = isUndo ? this.#redoStack : this.#undoStack;
    const sourceIndex = source.length - 1;
    const targetIndex = target.length;
    source.pop();
    try {
      await command[direction]();
    } catch (error) {
      // A command that the server rejects is dropped, or it would block all earlier ones.
      const isRejected = error instanceof ApiError && error.status === UNPROCESSABLE_STATUS;
      if (!isRejected) source.splice(sourceIndex, 0, command);
      throw error;
    }
    target.splice(targetIndex, 0, command);
    showToast(`${isUndo ? "Undid" : "Redid"} ${command.description}.`);
  }

  /** @param {() => Promise<void>} operation */
  #enqueueOperation(operation) {
    this.#pendingCount++;
    this.#onChange();
    const result = this.#queue.then(operation).finally(() => {
      this.#pendingCount--;
      this.#onChange();
    });
    this.#queue = result.catch(() => {}); // The caller receives the error through `result`.
    return result;
  }
}
