/** Refuse the image files that a browser decodes differently from `fewparts detect`. */

// An EXIF orientation entry, in both byte orders, as hexadecimal: tag, type, count and value.
const EXIF_ORIENTATION_ENTRIES = ["12010300010000000N00", "0112000300000001000N"];
const XMP_ROTATION = /tiff:Orientation(="|>)[2-8]/;
const PNG_BIT_DEPTH_OFFSET = 24;
const AV1_HIGH_BIT_DEPTH_FLAG = 0x40;
const JPEG_FRAME_MARKERS = [0xc0, 0xc1, 0xc2];

/**
 * @param {string} content A file's bytes, one per character.
 * @param {number[]} orientations EXIF orientation values, from 1 to 8.
 */
function hasExifOrientation(content, orientations) {
  return orientations.some((orientation) =>
    EXIF_ORIENTATION_ENTRIES.some((entry) => {
      const pairs = entry.replace("N", String(orientation)).match(/../g) ?? [];
      return content.includes(String.fromCharCode(...pairs.map((pair) => parseInt(pair, 16))));
    }),
  );
}

/** @param {Uint8Array} bytes A JPEG file. */
function countJpegComponents(bytes) {
  let offset = 2;
  while (bytes[offset] === 0xff && !JPEG_FRAME_MARKERS.includes(bytes[offset + 1])) {
    offset += 2 + 256 * bytes[offset + 2] + bytes[offset + 3];
  }
  return bytes[offset + 9];
}

/**
 * Return why a file's pixels would differ from those that `fewparts detect` reads, or "".
 * @param {Uint8Array} bytes The content of a file that the browser has decoded.
 */
export function findFileProblem(bytes) {
  // This encoding maps the bytes below 128, and so all of the patterns, to themselves.
  const content = new TextDecoder("latin1").decode(bytes);
  const isJpeg = bytes[0] === 0xff && bytes[1] === 0xd8;
  const isPng = content.startsWith("PNG", 1);
  const isAvif = content.startsWith("ftypavi", 4);
  if (!(isJpeg || isPng || isAvif || /^(RIFF|GIF8|BM)/.test(content))) {
    return "this page does not read its format; save it as PNG or JPEG";
  }
  const isHighBitDepth = isAvif
    ? bytes[content.indexOf("av1C") + 6] & AV1_HIGH_BIT_DEPTH_FLAG
    : isPng && bytes[PNG_BIT_DEPTH_OFFSET] > 8;
  if (isHighBitDepth) return "it has more than 8 bits per channel; convert it to 8 bits";
  if (isJpeg && countJpegComponents(bytes) === 4) return "it is CMYK; convert it to RGB";

  // Browsers agree only on a JPEG's EXIF orientation, and on an AVIF's own rotation.
  const isRotated = isJpeg
    ? XMP_ROTATION.test(content) && !hasExifOrientation(content, [1, 2, 3, 4, 5, 6, 7, 8])
    : XMP_ROTATION.test(content) ||
      hasExifOrientation(content, [2, 3, 4, 5, 6, 7, 8]) ||
      content.includes("Raw profile type exif");
  if (isRotated && !isAvif) return "its orientation is in its metadata; save it upright";
  return "";
}

/**
 * Return whether any pixel is transparent. A canvas loses the color of such a pixel.
 * @param {ImageData} pixels
 */
export function hasTransparency({ data }) {
  for (let index = 3; index < data.length; index += 4) if (data[index] < 255) return true;
  return false;
}

/**
 * Return an image with one byte per pixel if `pixels` is gray, and otherwise `pixels`.
 * @param {ImageData} pixels
 * @returns {import("./fewparts.mjs").Picture}
 */
export function reduceGrayImage(pixels) {
  const { data, width, height } = pixels;
  const levels = new Uint8Array(width * height);
  for (let index = 0; index < levels.length; index++) {
    levels[index] = data[4 * index];
    const isGray = data[4 * index + 1] === levels[index] && data[4 * index + 2] === levels[index];
    if (!isGray) return pixels;
  }
  return { data: levels, width, height };
}
