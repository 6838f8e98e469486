/** The Review view, which lists finished labels with which the model disagrees. */

/**
 * @import {ClassList} from "./class_list.js"
 * @import {Review, ReviewItem, ServerState} from "./types.js"
 */
import { callApi, loadImage } from "./api_client.js";
import { drawOutline } from "./canvas_drawing.js";
import {
  createElement,
  createFileNameLabel,
  formatCount,
  getElement,
  renderKeyedList,
  setText,
} from "./dom.js";
import { IGNORE_CLASS_ID } from "./types.js";

const THUMBNAIL_SIZE_PIXELS = 240;
const THUMBNAIL_CONTEXT_SCALE = 2.2; // A thumbnail shows this many times the size of its box.
const REVIEW_TIMEOUT_MS = 300000; // The server runs the model on up to 300 images.

/**
 * @param {ReviewItem} item
 * @param {ClassList} classList
 */
function formatQuestion({ issue_type, labeled_class_id, predicted_class_id }, classList) {
  const labeledName = labeled_class_id === null ? "" : classList.getName(labeled_class_id);
  const predictedName = predicted_class_id === null ? "" : classList.getName(predicted_class_id);
  if (issue_type === "wrong_class") return `Labeled ${labeledName}. Is it ${predictedName}?`;
  if (issue_type === "missing_label") return `No label. Is it ${predictedName}?`;
  return `Labeled ${labeledName}. Is the box right?`;
}

/** @param {Review} review */
function formatSummary({ items, total_count, reviewed_image_count, finished_image_count }) {
  const scope =
    reviewed_image_count < finished_image_count
      ? ` It checked ${reviewed_image_count} of ${formatCount(finished_image_count, "finished image")}.`
      : "";
  if (!total_count) return `The model agrees with every label that it checked.${scope}`;
  const subset = items.length < total_count ? `; these are the ${items.length} likeliest` : "";
  const finding = `The model differs from your labels in ${formatCount(total_count, "case")}`;
  return `${finding}${subset}.${scope} It may be wrong; choose one to check it.`;
}

/**
 * Draw the part of `image` around the item's box.
 * @param {HTMLCanvasElement} canvas
 * @param {HTMLImageElement} image
 * @param {ReviewItem} item
 * @param {ClassList} classList
 */
function drawThumbnail(canvas, image, item, classList) {
  const [x1, y1, x2, y2] = item.xyxy;
  const [width, height] = item.image_size;
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const scale = THUMBNAIL_SIZE_PIXELS / (THUMBNAIL_CONTEXT_SCALE * Math.max(x2 - x1, y2 - y1));
  const left = (THUMBNAIL_SIZE_PIXELS - (x1 + x2) * scale) / 2;
  const top = (THUMBNAIL_SIZE_PIXELS - (y1 + y2) * scale) / 2;
  context.drawImage(image, left, top, width * scale, height * scale);
  const path = new Path2D();
  path.rect(left + x1 * scale, top + y1 * scale, (x2 - x1) * scale, (y2 - y1) * scale);
  const classId = item.labeled_class_id ?? item.predicted_class_id ?? IGNORE_CLASS_ID;
  const isDashed = item.labeled_class_id === null;
  drawOutline(context, path, classList.getColor(classId), { isDashed });
}

export class ReviewPanel {
  #classList;
  #onOpen;
  /** @type {Review | null} */
  #review = null;
  #isLoading = false;
  #errorMessage = "";
  /** Counts the changes to labels that polls have reported. */
  #labelVersion = 0;
  /** The label and model versions of the last request. -1 requests a new review. */
  #reviewedVersions = { labels: -1, model: -1 };
  /**
   * The cards whose thumbnails are not drawn yet.
   * @type {{canvas: HTMLCanvasElement, item: ReviewItem}[]}
   */
  #blankCards = [];

  /**
   * @param {ClassList} classList
   * @param {(item: ReviewItem) => void} onOpen Called when the user clicks a card.
   */
  constructor(classList, onOpen) {
    this.#classList = classList;
    this.#onOpen = onOpen;
  }

  /** Discard the list, so that the next `render` requests a new one. */
  invalidate() {
    this.#review = null;
    this.#reviewedVersions.labels = -1;
  }

  /** Record that labels have changed. */
  markLabelsChanged() {
    this.#labelVersion++;
  }

  /**
   * Show the review, and request a new one if it is outdated.
   *
   * A newer model does not replace cards on its own, since they would move under the pointer.
   * @param {ServerState} state
   */
  render(state) {
    const hasNewLabels = this.#reviewedVersions.labels !== this.#labelVersion;
    const hasNewModel = this.#reviewedVersions.model !== state.model_version;
    const items = this.#review?.items ?? [];
    if (!this.#isLoading && (hasNewLabels || (hasNewModel && !items.length))) {
      this.#loadReview(state.model_version);
    }
    getElement("refresh-review").disabled = this.#isLoading || !(hasNewModel || this.#errorMessage);
    setText(getElement("review-summary"), this.#describeStatus(state));
    renderKeyedList(
      getElement("review-items"),
      items,
      (item) => `${item.key} ${item.xyxy} ${item.labeled_class_id} ${item.predicted_class_id}`,
      (item) => this.#createCard(item),
    );
    this.#drawThumbnails(this.#blankCards.splice(0));
  }

  /** @param {ServerState} state */
  #describeStatus({ is_model_stale, stopping_status }) {
    if (this.#errorMessage) return this.#errorMessage;
    if (this.#review) return formatSummary(this.#review);
    if (this.#isLoading) return "Comparing the finished images with the model…";
    if (is_model_stale && Object.keys(stopping_status.box_counts).length) {
      return "Learning from the finished images. The review appears in a few seconds…";
    }
    return "There is no model yet. Finish an image, and give it a few seconds.";
  }

  /** @param {number} modelVersion */
  async #loadReview(modelVersion) {
    this.#isLoading = true;
    this.#errorMessage = "";
    this.#reviewedVersions = { labels: this.#labelVersion, model: modelVersion };
    try {
      this.#review = await callApi("review_labels", {}, REVIEW_TIMEOUT_MS);
    } catch (error) {
      this.#errorMessage = /** @type {Error} */ (error).message;
    }
    this.#isLoading = false;
  }

  /** @param {ReviewItem} item */
  #createCard(item) {
    const size = { width: THUMBNAIL_SIZE_PIXELS, height: THUMBNAIL_SIZE_PIXELS };
    const canvas = createElement("canvas", size);
    const question = createElement("b");
    const fileName = createFileNameLabel(item.file_name);
    fileName.classList.add("muted");
    this.#blankCards.push({ canvas, item });
    const onclick = () => this.#onOpen(item);
    return {
      element: createElement("button", { onclick }, canvas, question, fileName),
      update: () => setText(question, formatQuestion(item, this.#classList)),
    };
  }

  /** @param {{canvas: HTMLCanvasElement, item: ReviewItem}[]} cards */
  async #drawThumbnails(cards) {
    for (const [key, imageCards] of Map.groupBy(cards, ({ item }) => item.key)) {
      // The card of an unreadable image stays blank. Opening it reports the error.
      const image = await loadImage(key).catch(() => null);
      if (!image) continue;
      for (const { canvas, item } of imageCards) {
        drawThumbnail(canvas, image, item, this.#classList);
      }
    }
  }
}
