/** An exported fewparts model, for browsers and node. */

/**
 * @typedef {object} Picture An image of 8-bit gray, RGB or RGBA pixels, with no padding between
 *   rows. An ImageData is a Picture.
 * @property {Uint8Array | Uint8ClampedArray} data
 * @property {number} width
 * @property {number} height
 */

/**
 * @typedef {object} Box
 * @property {[number, number, number, number]} xyxy In pixels of the input image.
 * @property {number} confidence
 * @property {number} classId -1 for a crop that resembles no class or is below `minConfidence`.
 * @property {string} className "" if `classId` is -1.
 */

/**
 * @typedef {object} Options
 * @property {number} [minConfidence] By default, the model's threshold.
 * @property {"auto" | "fit" | "native"} [scale] "fit" resizes the image to the size of the training
 *   images, "native" leaves it unchanged, and "auto" tries both.
 */

// These mirror the C interface of the WebAssembly module.
const SCALE_MODES = ["auto", "fit", "native"];
const FORMAT_GRAY = 0;
const FORMAT_RGB = 1;
const BAD_ARGUMENT = -1;
const SMALL_WORKSPACE = -2;
const BOX_BYTES = 24;

const WASM_PAGE_BYTES = 65536;

/**
 * Instantiate the model.
 * @param {BufferSource} [wasm] The content of fewparts.wasm. By default, it is fetched.
 * @returns {Promise<Model>}
 */
export async function load(wasm) {
  wasm ??= await (await fetch(new URL("fewparts.wasm", import.meta.url))).arrayBuffer();
  return new Model((await WebAssembly.instantiate(wasm)).instance.exports);
}

export class Model {
  #functions;
  #memory;
  #heapBase;

  /** @param {WebAssembly.Exports} exports */
  constructor(exports) {
    const functions = /** @type {Record<string, (...numbers: number[]) => number>} */ (exports);
    this.#functions = functions;
    this.#memory = /** @type {WebAssembly.Memory} */ (exports.memory);
    this.#heapBase = Number(exports.__heap_base);
    /** True for a detector, and false for a classifier. */
    this.detects = Boolean(functions.fewparts_detects());
    /** True if the model was trained on one channel, which `run` takes as a gray image. */
    this.needsSingleChannel = Boolean(functions.fewparts_needs_single_channel());
    this.threshold = functions.fewparts_threshold();
    this.classes = Array.from({ length: functions.fewparts_class_count() }, (_, classId) =>
      this.#readString(functions.fewparts_class_name(classId)),
    );
  }

  /**
   * Return a detector's boxes in order of descending confidence. A classifier returns one box that
   * covers the image.
   * @param {Picture} image
   * @param {Options} [options]
   * @returns {Box[]}
   */
  run({ data, width, height }, { minConfidence = this.threshold, scale = "auto" } = {}) {
    const { fewparts_run, fewparts_workspace_size, fewparts_error } = this.#functions;
    const channelCount = data.length / (width * height);
    if (data.BYTES_PER_ELEMENT !== 1 || ![1, 3, 4].includes(channelCount)) {
      throw new RangeError(`data must have 1, 3 or 4 bytes for each of ${width}x${height} pixels`);
    }
    const format = channelCount === 1 ? FORMAT_GRAY : FORMAT_RGB;
    const stride = Math.min(channelCount, 3) * width;
    // The heap holds the pointer to the boxes, then the pixels, then the workspace.
    const resultAddress = this.#heapBase;
    const pixelAddress = resultAddress + 16;
    const workspaceAddress = pixelAddress + stride * height;
    let workspaceSize = fewparts_workspace_size(width, height) >>> 0;
    let count = workspaceSize ? SMALL_WORKSPACE : BAD_ARGUMENT;
    while (count === SMALL_WORKSPACE) {
      this.#growMemoryTo(workspaceAddress + workspaceSize);
      copyWithoutAlpha(data, channelCount, new Uint8Array(this.#memory.buffer, pixelAddress));
      count = fewparts_run(
        pixelAddress,
        width,
        height,
        stride,
        format,
        SCALE_MODES.indexOf(scale),
        minConfidence,
        workspaceAddress,
        workspaceSize,
        resultAddress,
      );
      workspaceSize *= 2;
    }
    if (count < 0) throw new RangeError(this.#readString(fewparts_error(count)));
    const [boxAddress] = new Uint32Array(this.#memory.buffer, resultAddress, 1);
    return Array.from({ length: count }, (_, i) => this.#readBox(boxAddress + BOX_BYTES * i));
  }

  /** @param {number} byteLength */
  #growMemoryTo(byteLength) {
    const missingBytes = byteLength - this.#memory.buffer.byteLength;
    if (missingBytes > 0) this.#memory.grow(Math.ceil(missingBytes / WASM_PAGE_BYTES));
  }

  /**
   * @param {number} address
   * @returns {Box}
   */
  #readBox(address) {
    const [x1, y1, x2, y2, confidence] = new Float32Array(this.#memory.buffer, address, 5);
    const classId = new Int32Array(this.#memory.buffer, address)[5];
    return { xyxy: [x1, y1, x2, y2], confidence, classId, className: this.classes[classId] ?? "" };
  }

  /** @param {number} address The start of a null-terminated UTF-8 string. */
  #readString(address) {
    const bytes = new Uint8Array(this.#memory.buffer, address);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  }
}

/**
 * @param {Picture["data"]} source
 * @param {number} channelCount
 * @param {Uint8Array} target
 */
function copyWithoutAlpha(source, channelCount, target) {
  if (channelCount < 4) return target.set(source);
  for (let from = 0, to = 0; from < source.length; from += 4, to += 3) {
    target[to] = source[from];
    target[to + 1] = source[from + 1];
    target[to + 2] = source[from + 2];
  }
}
