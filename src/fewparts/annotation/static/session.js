/** Track the open image, choose the next one, and decide when to refresh its suggestions. */

/**
 * @import {BoxTool} from "./box_tool.js"
 * @import {CommandHistory} from "./command_history.js"
 * @import {ImageList} from "./image_list.js"
 * @import {ImageAnnotations, ServerState, Suggestion} from "./types.js"
 * @import {Viewport} from "./viewport.js"
 */
import { ApiError, callApi, loadImage, UNPROCESSABLE_STATUS } from "./api_client.js";
import { getElement, showToast } from "./dom.js";
import { findNewSuggestions } from "./suggestions.js";
import { SyncedDocument } from "./sync.js";

// Done is refused for this long after suggestions appear, so that none are accepted unseen.
const MIN_SUGGESTION_DISPLAY_MS = 600;
// The same for an image that has just opened and is not edited, so that a double press counts once.
const MIN_IMAGE_DISPLAY_MS = 1000;
const MAX_SKIPPED_IMAGE_COUNT = 50; // The most recently skipped images are not offered again.
const ANNOTATION_ENDPOINTS = { get: "get_annotations", save: "save_annotations" };

export class LabelingSession {
  /** The key of the open image, or "" before the first one opens. */
  imageKey = "";
  /** Whether a newer model exists whose suggestions are held back because the user is editing. */
  hasNewerSuggestions = false;
  #viewport;
  #boxTool;
  #imageList;
  #history;
  /** @type {Map<string, SyncedDocument<ImageAnnotations>>} */
  #documentsByKey = new Map();
  /** @type {string[]} */
  #skippedKeys = [];
  /** @type {{key: string, image: HTMLImageElement} | null} */
  #prefetched = null;
  #modelVersion = 0;
  /** Increases with each `openImage` call, so that a superseded call can drop its result. */
  #latestOpenId = 0;
  #isOpening = false;
  /** The key of the image that is loading, or else of the open one. */
  #requestedKey = "";
  /** @type {unknown} */
  #lastCommandAtOpen;
  #openedAtMs = 0;
  #suggestionsChangedAtMs = -Infinity;
  /** Whether suggestions have appeared outside the zoomed view. */
  #hasOffscreenSuggestions = false;

  /**
   * @param {Viewport} viewport
   * @param {BoxTool} boxTool
   * @param {ImageList} imageList
   * @param {CommandHistory} history
   */
  constructor(viewport, boxTool, imageList, history) {
    this.#history = history;
    this.#viewport = viewport;
    this.#boxTool = boxTool;
    this.#imageList = imageList;
  }

  /** Whether the user has made or undone an edit since the image opened. */
  get #isEdited() {
    return this.#history.nextUndoCommand !== this.#lastCommandAtOpen;
  }

  /**
   * Open an image. Returns false if a later call has superseded this one.
   * @param {string} key
   */
  async openImage(key) {
    const openId = ++this.#latestOpenId;
    const prefetchedImage = this.#prefetched?.key === key ? this.#prefetched.image : null;
    this.#isOpening = true;
    this.#requestedKey = key;
    try {
      const document = await this.#loadDocument(key);
      const [image, suggestions] = await Promise.all([
        prefetchedImage ?? loadImage(key),
        callApi("get_suggestions", { key }),
      ]);
      if (openId !== this.#latestOpenId) return false;
      this.imageKey = key;
      this.hasNewerSuggestions = false;
      this.#hasOffscreenSuggestions = false;
      this.#lastCommandAtOpen = this.#history.nextUndoCommand;
      this.#openedAtMs = performance.now();
      getElement("placeholder").hidden = true;
      this.#viewport.showImage(image, document.value.size);
      this.#boxTool.openDocument(document, suggestions);
      this.#imageList.setCurrentImage(key);
      getElement("image-name").textContent = this.#imageList.imagesByKey.get(key)?.name ?? "";
      window.history.replaceState(null, "", `#${key}`);
      this.#prefetched = null;
      this.#prefetchNextImage();
      return true;
    } catch (error) {
      if (openId !== this.#latestOpenId) return false;
      getElement("placeholder").textContent = /** @type {Error} */ (error).message;
      throw error;
    } finally {
      if (openId === this.#latestOpenId) {
        this.#isOpening = false;
        this.#requestedKey = this.imageKey;
      }
    }
  }

  /**
   * Open an image unless it is open and no other is about to replace it. Returns whether it is open.
   * @param {string} key
   */
  async revealImage(key) {
    return (key === this.imageKey && !this.#isOpening) || this.openImage(key);
  }

  /**
   * Open the nearest readable image after or before the current one in the list.
   * @param {1 | -1} step
   */
  async openAdjacentImage(step) {
    for (const key of this.#imageList.listAdjacentKeys(this.#requestedKey, step)) {
      if (await this.#openImageIfReadable(key)) return;
    }
  }

  /** Open the image in the URL, or else a started one, or else the most informative one. */
  async openInitialImage() {
    const { imagesByKey } = this.#imageList;
    const images = [...imagesByKey.values()];
    const urlKey = location.hash.slice(1);
    const startedKey = images.find((image) => image.status === "started")?.key;
    const key = imagesByKey.has(urlKey) ? urlKey : startedKey;
    if (!key || !(await this.#openImageIfReadable(key))) await this.#openNextImage();
    if (!this.imageKey && !this.#isOpening) await this.openAdjacentImage(1);
  }

  /** Make the visible suggestions labels, provided that the user can have seen them. */
  acceptSuggestions() {
    if (this.#confirmSuggestionsSeen()) this.#boxTool.acceptVisibleSuggestions();
  }

  /**
   * Mark the open image as finished, and open the next one.
   * @param {{isEmpty: boolean}} options Reject the visible suggestions rather than accept them.
   */
  async finishImage({ isEmpty }) {
    if (this.#isOpening || this.#viewport.isGestureActive || !this.imageKey) return;
    const { annotations, visibleSuggestions } = this.#boxTool;
    if (!annotations.is_finished || visibleSuggestions.length) {
      if (!this.#isEdited && performance.now() < this.#openedAtMs + MIN_IMAGE_DISPLAY_MS) {
        showToast("This image has just opened: check it first.");
        return;
      }
      if (!this.#confirmSuggestionsSeen()) return;
    }
    const boxCount =
      annotations.boxes.length + annotations.rejected_boxes.length + visibleSuggestions.length;
    if (isEmpty) {
      this.#boxTool.finishEmptyImage();
    } else if (boxCount || annotations.is_finished) {
      this.#boxTool.finishImage();
    } else {
      showToast('There is no box yet. If the image has no object, press "Nothing here".');
      return;
    }
    await this.#openNextImage();
  }

  async skipImage() {
    if (this.#isOpening) return;
    this.#skippedKeys = [...this.#skippedKeys, this.imageKey].slice(-MAX_SKIPPED_IMAGE_COUNT);
    await this.#openNextImage();
  }

  /**
   * Pull other tabs' edits, and show a new model's suggestions if that disturbs no edit.
   * @param {ServerState} state
   */
  async applyServerState(state) {
    const hasNewModel = state.model_version !== this.#modelVersion;
    this.#modelVersion = state.model_version;
    for (const { key, revision } of state.changed_images) {
      await this.#documentsByKey.get(key)?.pullChanges(revision);
    }
    if (!this.imageKey) return;
    if (hasNewModel) {
      this.hasNewerSuggestions = true;
      this.#prefetchNextImage();
    }
    const isBusy = this.#viewport.isGestureActive || this.#isCorrectingSuggestions();
    if (!this.hasNewerSuggestions || isBusy) return;
    try {
      await this.refreshSuggestions();
    } catch (error) {
      if (!(error instanceof ApiError && error.status === UNPROCESSABLE_STATUS)) throw error;
      this.hasNewerSuggestions = false; // The image's file is unreadable now.
      showToast(error.message);
    }
  }

  async refreshSuggestions() {
    const key = this.imageKey;
    /** @type {Suggestion[]} */
    const suggestions = await callApi("get_suggestions", { key });
    if (key !== this.imageKey || this.#viewport.isGestureActive) return;
    const previousSuggestions = this.#boxTool.visibleSuggestions;
    this.hasNewerSuggestions = false;
    this.#boxTool.setSuggestions(suggestions);
    const { visibleSuggestions } = this.#boxTool;
    const newSuggestions = findNewSuggestions(visibleSuggestions, previousSuggestions);
    if (newSuggestions.length || visibleSuggestions.length !== previousSuggestions.length) {
      this.#suggestionsChangedAtMs = performance.now();
      this.#hasOffscreenSuggestions ||= !this.#areInView(newSuggestions);
    }
  }

  /** @param {Suggestion[]} suggestions */
  #areInView(suggestions) {
    return suggestions.every(({ xyxy }) => this.#viewport.isBoxInView(xyxy));
  }

  /** Return whether the user can have seen every suggestion. If not, show them and say so. */
  #confirmSuggestionsSeen() {
    if (this.#boxTool.isHidden) return false;
    if (this.#hasOffscreenSuggestions && !this.#areInView(this.#boxTool.visibleSuggestions)) {
      this.#viewport.fitImage();
      this.#suggestionsChangedAtMs = performance.now();
    }
    this.#hasOffscreenSuggestions = false;
    if (performance.now() >= this.#suggestionsChangedAtMs + MIN_SUGGESTION_DISPLAY_MS) return true;
    showToast("New suggestions: look again.");
    return false;
  }

  /** Return whether the user has begun to edit an image that has suggested boxes. */
  #isCorrectingSuggestions() {
    const { hasSelection, visibleSuggestions, annotations } = this.#boxTool;
    const isEditing = hasSelection || this.#isEdited;
    const hasAcceptedBoxes = annotations.boxes.some((box) => box.origin === "accepted");
    return isEditing && (visibleSuggestions.length > 0 || hasAcceptedBoxes);
  }

  /**
   * Open an image, or else report that it is unreadable and return false.
   * @param {string} key
   */
  async #openImageIfReadable(key) {
    try {
      await this.openImage(key);
      return true;
    } catch (error) {
      if (!(error instanceof ApiError && error.status === UNPROCESSABLE_STATUS)) throw error;
      showToast(error.message);
      return false;
    }
  }

  /** Open the next image. An unreadable one is reported, and excluded from this search only. */
  async #openNextImage() {
    const prefetchedKey = this.#prefetched?.key;
    const canUsePrefetched =
      prefetchedKey && this.#imageList.imagesByKey.get(prefetchedKey)?.status !== "finished";
    const unreadableKeys = [];
    let key = canUsePrefetched ? prefetchedKey : null;
    for (;;) {
      const openId = this.#latestOpenId;
      this.#isOpening = true;
      try {
        key ??= await this.#requestNextImageKey(unreadableKeys);
      } finally {
        if (openId === this.#latestOpenId) this.#isOpening = false;
      }
      if (openId !== this.#latestOpenId) return; // The user has opened an image meanwhile.
      if (!key) break;
      if (await this.#openImageIfReadable(key)) return;
      unreadableKeys.push(key);
      key = null;
    }
    if (!unreadableKeys.length) {
      showToast("No other image is left. Press Finish, or choose one from the list.");
    }
    this.#skippedKeys = [];
  }

  /**
   * Return an image's annotations, fetching them on first use.
   * @param {string} key
   */
  async #loadDocument(key) {
    if (!this.#documentsByKey.has(key)) {
      const annotations = await callApi(ANNOTATION_ENDPOINTS.get, { key });
      // A concurrent call may have created the document, which could hold edits by now.
      if (!this.#documentsByKey.has(key)) {
        this.#documentsByKey.set(key, new SyncedDocument(ANNOTATION_ENDPOINTS, annotations, key));
      }
    }
    return /** @type {SyncedDocument<ImageAnnotations>} */ (this.#documentsByKey.get(key));
  }

  /**
   * @param {string[]} unreadableKeys
   * @returns {Promise<string | null>}
   */
  #requestNextImageKey(unreadableKeys = []) {
    const excludedKeys = [...this.#skippedKeys, ...unreadableKeys, this.imageKey];
    return callApi("select_next_image", { excluded_keys: excludedKeys });
  }

  /** Choose and download the next image while the user labels this one. */
  async #prefetchNextImage() {
    const openId = this.#latestOpenId;
    try {
      const key = await this.#requestNextImageKey();
      if (!key || key === this.#prefetched?.key) return;
      const image = await loadImage(key);
      if (openId === this.#latestOpenId && this.#modelVersion) this.#prefetched = { key, image };
    } catch {
      // `#openNextImage` tries again and reports the error.
    }
  }
}
