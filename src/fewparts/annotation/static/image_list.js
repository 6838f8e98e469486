/** The image list. It is virtualized: only the rows in view are in the DOM. */

/** @import {ImageSummary} from "./types.js" */
import { createElement, createFileNameLabel, getElement, renderKeyedList, setText } from "./dom.js";

const ROW_HEIGHT_PIXELS = 28; // Must match `#image-rows button` in style.css.
const naturalCollator = new Intl.Collator("en", { numeric: true });

export class ImageList {
  /** @type {Map<string, ImageSummary>} */
  imagesByKey = new Map();
  #currentKey = "";
  /** @type {string[]} */
  #sortedKeys = [];
  /** @type {ImageSummary[]} */
  #filteredImages = [];
  #onOpen;

  /** @param {(key: string) => void} onOpen Called when the user chooses an image. */
  constructor(onOpen) {
    this.#onOpen = onOpen;
    getElement("status-filter").onchange = () => this.#applyFilter();
    getElement("image-list").onscroll = () => this.#renderRows();
    new ResizeObserver(() => this.#renderRows()).observe(getElement("image-list"));
  }

  /** @param {ImageSummary[]} changedImages New images, and new versions of known ones. */
  updateImages(changedImages) {
    if (!changedImages.length) return;
    for (const image of changedImages) this.imagesByKey.set(image.key, image);
    if (this.imagesByKey.size > this.#sortedKeys.length) {
      this.#sortedKeys = [...this.imagesByKey.values()]
        .sort((a, b) => naturalCollator.compare(a.name, b.name))
        .map((image) => image.key);
    }
    this.#applyFilter();
  }

  /**
   * Highlight an image's row, and scroll it into view.
   * @param {string} key
   */
  setCurrentImage(key) {
    const list = getElement("image-list");
    const index = this.#filteredImages.findIndex((image) => image.key === key);
    const top = index * ROW_HEIGHT_PIXELS;
    const isInView =
      top >= list.scrollTop && top + ROW_HEIGHT_PIXELS <= list.scrollTop + list.clientHeight;
    if (index >= 0 && !isInView) list.scrollTop = top - list.clientHeight / 2;
    this.#currentKey = key;
    this.#renderRows();
  }

  /**
   * Return the keys of the listed images after or before an image, nearest first.
   * @param {string} key The filter may exclude this image.
   * @param {1 | -1} step
   */
  listAdjacentKeys(key, step) {
    const keys = step > 0 ? this.#sortedKeys : this.#sortedKeys.toReversed();
    const listedKeys = new Set(this.#filteredImages.map((image) => image.key));
    return keys.slice(keys.indexOf(key) + 1).filter((other) => listedKeys.has(other));
  }

  #applyFilter() {
    const images = this.#sortedKeys.map(
      (key) => /** @type {ImageSummary} */ (this.imagesByKey.get(key)),
    );
    const status = getElement("status-filter").value;
    this.#filteredImages = status ? images.filter((image) => image.status === status) : images;
    const finishedCount = images.filter((image) => image.status === "finished").length;
    const totalText = images.length.toLocaleString("en");
    getElement("finished-count").textContent = `${finishedCount} of ${totalText} done`;
    getElement("image-rows").style.height = `${this.#filteredImages.length * ROW_HEIGHT_PIXELS}px`;
    this.#renderRows();
  }

  #renderRows() {
    const list = getElement("image-list");
    const firstIndex = Math.floor(list.scrollTop / ROW_HEIGHT_PIXELS);
    const rowCount = Math.ceil(list.clientHeight / ROW_HEIGHT_PIXELS) + 2;
    const images = this.#filteredImages.slice(firstIndex, firstIndex + rowCount);
    renderKeyedList(
      getElement("image-rows"),
      images.map((image, offset) => ({ image, index: firstIndex + offset })),
      ({ image }) => image.key,
      ({ image }) => this.#createRow(image),
    );
  }

  /** @param {ImageSummary} image */
  #createRow({ key, name }) {
    const nameLabel = createFileNameLabel(name.split("/").slice(-2).join("/"));
    const countLabel = createElement("span", { className: "muted" });
    const onclick = () => this.#onOpen(key);
    const element = createElement("button", { onclick }, nameLabel, countLabel);
    return {
      element,
      /** @param {{image: ImageSummary, index: number}} item `index` is in the filtered list. */
      update: ({ image: { status, split, object_count }, index }) => {
        element.className = status;
        element.title = `${name}: ${status}${split ? `, in the ${split} split` : ""}`;
        element.ariaCurrent = `${key === this.#currentKey}`;
        element.style.top = `${index * ROW_HEIGHT_PIXELS}px`;
        setText(countLabel, status === "new" ? "" : `${object_count}`);
      },
    };
  }
}
