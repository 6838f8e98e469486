/** A text input that saves on every keystroke, and never loses what is being typed. */

import { createElement } from "./dom.js";

const DECIMAL_PATTERN = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
const AMBIGUOUS_COMMA_PATTERN = /^[+-]?[1-9]\d{0,2},\d{3}$/; // 1,250 is 1.25 or 1250.
const MAX_COORDINATE = 1e9; // Also enforced in `schemas.py`.

/**
 * @template T
 * @typedef {{value: T, error?: string}} ParseResult
 */

/**
 * Parse a number with a decimal point or a decimal comma. Blank or invalid text gives null.
 * @param {string} text
 * @returns {ParseResult<number | null>}
 */
export function parseCoordinate(text) {
  const trimmed = text.trim().replace("−", "-");
  if (!trimmed) return { value: null };
  if (AMBIGUOUS_COMMA_PATTERN.test(trimmed)) {
    const choices = `${trimmed.replace(",", ".")} or ${trimmed.replace(",", "")}`;
    return { value: null, error: `"${trimmed}" is ambiguous; write ${choices}` };
  }
  const value = Number(trimmed.replace(",", "."));
  if (DECIMAL_PATTERN.test(trimmed) && Math.abs(value) < MAX_COORDINATE) return { value };
  return { value: null, error: `"${trimmed}" is not a position in meters; write one like 7.3` };
}

/** @template {string | number | null} T */
export class SyncedInput {
  /**
   * The value that the text stands for.
   * @type {T | undefined}
   */
  #value;
  /** @type {T | undefined} */
  #valueAtFocus;
  /** Groups the keystrokes of one visit to the input into one undoable command. */
  #groupId = Symbol();

  /**
   * @param {Record<string, unknown>} properties Of the `input` element.
   * @param {(text: string, valueAtFocus: T) => ParseResult<T>} parseText
   * @param {(value: T, groupId: symbol) => void} onInput Saves a new value.
   */
  constructor(properties, parseText, onInput) {
    const element = createElement("input", { autocomplete: "off", ...properties });
    this.element = element;
    element.onfocus = () => {
      this.#valueAtFocus = this.#value;
      this.#groupId = Symbol();
    };
    element.oninput = () => {
      const fallback = /** @type {T} */ (this.#valueAtFocus ?? this.#value);
      const { value, error = "" } = parseText(element.value, fallback);
      element.setCustomValidity(error);
      if (value === this.#value) return;
      this.#value = value;
      onInput(value, this.#groupId);
    };
    element.onblur = () => {
      if (!element.value.trim()) element.value = `${this.#value ?? ""}`;
    };
  }

  /**
   * Show the document's value. The text is replaced only if it stands for another value.
   * @param {T} value
   */
  setValue(value) {
    if (value === this.#value) return;
    this.#value = value;
    this.#valueAtFocus = value;
    this.#groupId = Symbol();
    this.element.value = `${value ?? ""}`;
    this.element.setCustomValidity("");
  }
}
