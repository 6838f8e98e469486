/** Keep an edited document, an image's annotations or the scene draft, in sync with the server. */

import {
  ApiError,
  CONFLICT_STATUS,
  callApi,
  NO_RESPONSE_STATUS,
  sleep,
  UNPROCESSABLE_STATUS,
} from "./api_client.js";
import { showToast } from "./dom.js";

const RETRY_DELAY_MS = 700;
const SAVE_CHECK_INTERVAL_MS = 50;
const SET_FIELDS = ["boxes", "rejected_boxes", "shapes"];

/**
 * Serialize with sorted keys, since the page and the server order an object's keys differently.
 * @param {unknown} value
 */
function toJson(value) {
  return JSON.stringify(value, (_, item) =>
    item?.constructor === Object
      ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1)))
      : item,
  );
}

/**
 * Apply the changes from `base` to `local` onto `remote` (a three-way merge).
 *
 * `SET_FIELDS` are merged as sets, so no addition is lost. Elsewhere, a local change wins.
 * @template {Record<string, any>} T
 * @param {T} base
 * @param {T} local
 * @param {T} remote
 * @returns {T}
 */
export function mergeDocuments(base, local, remote) {
  /** @type {Record<string, any>} */
  const merged = { ...remote };
  for (const field of Object.keys({ ...remote, ...local })) {
    if (field === "revision" || toJson(base[field]) === toJson(local[field])) continue;
    const isChangedRemotely = toJson(base[field]) !== toJson(remote[field]);
    merged[field] =
      SET_FIELDS.includes(field) && isChangedRemotely
        ? mergeArrays(base[field], local[field], remote[field])
        : local[field];
  }
  return /** @type {T} */ (merged);
}

/**
 * Return `remote` without the items that `local` removed, plus the items that it added.
 * @param {unknown[]} base
 * @param {unknown[]} local
 * @param {unknown[]} remote
 */
function mergeArrays(base, local, remote) {
  const baseItems = new Set(base.map(toJson));
  const localItems = new Set(local.map(toJson));
  const remoteItems = new Set(remote.map(toJson));
  return [
    ...[...remoteItems].filter((item) => localItems.has(item) || !baseItems.has(item)),
    ...[...localItems].filter((item) => !baseItems.has(item) && !remoteItems.has(item)),
  ].map((item) => JSON.parse(item));
}

/**
 * Return the items that are in only one of two arrays, compared by value.
 * @template Item
 * @param {Item[]} a
 * @param {Item[]} b
 * @returns {Item[]}
 */
export function findChangedItems(a, b) {
  const changedItems = new Set(a.map(toJson)).symmetricDifference(new Set(b.map(toJson)));
  return [...changedItems].map((item) => JSON.parse(item));
}

/**
 * The documents with edits that the server has not confirmed yet.
 * @type {Set<SyncedDocument<any>>}
 */
export const unsavedDocuments = new Set();

/** Return why a document cannot be saved, or "". */
export function findSaveError() {
  return [...unsavedDocuments].find(({ saveError }) => saveError)?.saveError ?? "";
}

/** Wait until the server has every edit. Throws if saving fails. */
export async function waitUntilSaved() {
  while (unsavedDocuments.size) {
    const saveError = findSaveError();
    if (saveError) throw new ApiError(NO_RESPONSE_STATUS, saveError);
    await sleep(SAVE_CHECK_INTERVAL_MS);
  }
}

/** Fires "change" when the value or the save status of any document changes. */
export const documentEvents = new EventTarget();

function dispatchChange() {
  documentEvents.dispatchEvent(new Event("change"));
}

/**
 * A document whose edits apply locally at once and are saved in the background.
 * @template {{revision: string}} T
 */
export class SyncedDocument {
  /** Why the last attempt to save failed, or "". */
  saveError = "";
  #endpoints;
  #savedValue;

  /**
   * @param {{get: string, save: string}} endpoints
   * @param {T} savedValue The server's copy.
   * @param {string} [imageKey] The image, if the document holds its annotations.
   */
  constructor(endpoints, savedValue, imageKey) {
    this.#endpoints = endpoints;
    this.#savedValue = savedValue;
    this.value = savedValue;
    this.imageKey = imageKey;
  }

  /** @param {T} value */
  setValue(value) {
    this.value = value;
    if (!unsavedDocuments.has(this)) this.#saveChanges();
    dispatchChange();
  }

  /**
   * Fetch edits that another tab made, unless there are unsaved local ones.
   * @param {string} serverRevision
   */
  async pullChanges(serverRevision) {
    const previous = this.#savedValue;
    if (unsavedDocuments.has(this) || serverRevision === previous.revision) return;
    const fetched = await callApi(this.#endpoints.get, { key: this.imageKey });
    const wasEditedMeanwhile = unsavedDocuments.has(this) || this.#savedValue !== previous;
    if (wasEditedMeanwhile || fetched.revision === previous.revision) return;
    this.#savedValue = fetched;
    this.value = fetched;
    dispatchChange();
  }

  /** Save until no local edit is left, merging after a conflict or an edit made meanwhile. */
  async #saveChanges() {
    unsavedDocuments.add(this);
    while (this.value !== this.#savedValue) {
      const sentValue = this.value;
      const response = await this.#sendWithRetry(sentValue);
      if (!response) continue;
      const { isAccepted, serverValue } = response;
      if (!isAccepted) {
        showToast("This was also changed elsewhere. Both sets of edits are kept.");
        this.value = mergeDocuments(this.#savedValue, this.value, serverValue);
      } else if (this.value !== sentValue) {
        this.value = mergeDocuments(sentValue, this.value, serverValue);
      } else {
        this.value = serverValue;
      }
      this.#savedValue = serverValue;
    }
    unsavedDocuments.delete(this);
    dispatchChange();
  }

  /**
   * Send `value` until the server accepts it or reports a conflict.
   *
   * Every retry has the same revision, by which the server recognizes an edit that it has saved.
   * @param {T} value
   * @returns {Promise<{isAccepted: boolean, serverValue: T} | null>} Null if the server
   *   rejected `value` and a later edit, such as an undo, has replaced it.
   */
  async #sendWithRetry(value) {
    const request = {
      key: this.imageKey,
      document: { ...value, revision: crypto.randomUUID() },
      base_revision: this.#savedValue.revision,
    };
    for (;;) {
      try {
        const serverValue = await callApi(this.#endpoints.save, request);
        this.saveError = "";
        return { isAccepted: true, serverValue };
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        this.saveError = error.message;
        if (error.status === CONFLICT_STATUS) return { isAccepted: false, serverValue: error.body };
        dispatchChange();
        await sleep(RETRY_DELAY_MS);
        if (error.status === UNPROCESSABLE_STATUS && this.value !== value) return null;
      }
    }
  }
}
