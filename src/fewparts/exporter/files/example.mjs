// node example.mjs IMAGE.ppm... prints the same CSV as `fewparts detect` or `fewparts classify`.

import { readFileSync } from "node:fs";
import { load } from "./fewparts.mjs";

const GAP = String.raw`(?:\s|#[^\r\n]*[\r\n])+`; // Whitespace and comments.
const PPM_HEADER = new RegExp(String.raw`^P([56])${GAP}(\d+)${GAP}(\d+)${GAP}255\s`);

/** @param {string} path A binary PPM or PGM file. */
function readImage(path) {
  const bytes = readFileSync(path);
  const header = PPM_HEADER.exec(bytes.toString("latin1"));
  if (!header) throw new Error("not an 8-bit binary PPM or PGM file; convert it to one");
  const [magicDigit, width, height] = header.slice(1).map(Number);
  const byteCount = width * height * (magicDigit === 6 ? 3 : 1);
  const data = bytes.subarray(header[0].length).subarray(0, byteCount);
  if (data.length < byteCount) throw new Error("the file is truncated; save or copy it again");
  return { data, width, height };
}

/**
 * Quote a CSV cell. An apostrophe stops spreadsheets from running it as a formula.
 * @param {string} text
 */
function formatTextCell(text) {
  const escaped = /^(\s*[=+\-@]|[\t\r])/.test(text) ? `'${text}` : text;
  return /[,"\r\n]/.test(escaped) ? `"${escaped.replaceAll('"', '""')}"` : escaped;
}

/** @param {number} decimalCount */
function createNumberFormatter(decimalCount) {
  return new Intl.NumberFormat("en", {
    minimumFractionDigits: 1,
    maximumFractionDigits: decimalCount,
    roundingMode: "halfEven",
    useGrouping: false,
  }).format;
}

/**
 * @param {string} path
 * @param {string} message
 */
function reportError(path, message) {
  console.error(`${path}: ${message}`);
  process.exitCode = 1;
}

const model = await load(readFileSync(new URL("fewparts.wasm", import.meta.url)));
const formatCoordinate = createNumberFormatter(2);
const formatConfidence = createNumberFormatter(4);
const paths = process.argv.slice(2);
if (!paths.length) reportError("example.mjs", "pass one or more binary PPM or PGM files");
let hasPrintedHeader = false;
for (const path of paths) {
  try {
    const boxes = model.run(readImage(path));
    if (!hasPrintedHeader) {
      console.log(`image,class,confidence${model.detects ? ",xmin,ymin,xmax,ymax" : ""}`);
      hasPrintedHeader = true;
    }
    for (const { xyxy, confidence, className } of boxes) {
      const cells = [formatTextCell(path), formatTextCell(className), formatConfidence(confidence)];
      if (model.detects) cells.push(...xyxy.map(formatCoordinate));
      console.log(cells.join());
    }
  } catch (error) {
    reportError(path, /** @type {Error} */ (error).message);
  }
}
