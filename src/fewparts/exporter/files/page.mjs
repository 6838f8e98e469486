/** The script of index.html: run the model on an image or the camera, and draw its boxes. */

import { load } from "./fewparts.mjs";
import { findFileProblem, hasTransparency, reduceGrayImage } from "./image_checks.mjs";

/** @param {string} id */
function getElement(id) {
  return /** @type {HTMLInputElement & HTMLCanvasElement} */ (document.getElementById(id));
}

const canvas = getElement("image");
const confidenceSlider = getElement("min-confidence");
const statusLine = getElement("status");
const cameraButton = getElement("camera");
const fileInput = getElement("file");
const context = /** @type {CanvasRenderingContext2D} */ (
  canvas.getContext("2d", { willReadFrequently: true })
);
const model = await load();
const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
/** @type {ImageBitmap | undefined} */
let image;
/** @type {MediaStream | undefined} */
let cameraStream;

/** @param {import("./fewparts.mjs").Box} box */
function drawBox({ xyxy: [x1, y1, x2, y2], confidence, classId, className }) {
  const fontSize = Math.max(11, canvas.width / 70);
  const label = `${className} ${confidence.toFixed(2)}`;
  const labelTop = Math.max(y1 - fontSize, 0);
  const color = `hsl(${50 + 137.5 * classId} 90% 65%)`; // The golden angle separates the hues.
  context.strokeStyle = color;
  context.fillStyle = color;
  context.lineWidth = fontSize / 7;
  context.font = `${fontSize}px sans-serif`;
  context.textBaseline = "top";
  context.strokeRect(x1, y1, x2 - x1, y2 - y1);
  context.fillRect(x1, labelTop, context.measureText(label).width, fontSize);
  context.fillStyle = "black";
  context.fillText(label, x1, labelTop);
}

/** @param {import("./fewparts.mjs").Box[]} boxes */
function summarizeBoxes(boxes) {
  const entries = model.classes.flatMap((className, classId) => {
    const count = boxes.filter((box) => box.classId === classId).length;
    if (!count) return [];
    return [model.detects ? `${className}: ${count}` : className];
  });
  return entries.join(", ") || "No known class found";
}

/**
 * @param {CanvasImageSource} source
 * @param {number} width
 * @param {number} height
 */
function runModelAndDraw(source, width, height) {
  Object.assign(canvas, { width, height });
  context.drawImage(source, 0, 0);
  const pixels = context.getImageData(0, 0, width, height);
  if (source === image && hasTransparency(pixels)) {
    throw new RangeError("it has transparent pixels; remove its alpha channel");
  }
  const picture = model.needsSingleChannel ? reduceGrayImage(pixels) : pixels;
  const startMs = performance.now();
  const boxes = model.run(picture, { minConfidence: confidenceSlider.valueAsNumber });
  const elapsedMs = performance.now() - startMs;
  boxes.filter((box) => box.classId >= 0).forEach(drawBox);
  statusLine.textContent = `${summarizeBoxes(boxes)} (${elapsedMs.toFixed(0)} ms)`;
}

function refreshPage() {
  getElement("min-confidence-value").value = confidenceSlider.valueAsNumber.toFixed(2);
  if (image) runModelAndDraw(image, image.width, image.height);
}

function stopCamera() {
  for (const track of cameraStream?.getTracks() ?? []) track.stop();
  cameraStream = undefined;
  cameraButton.textContent = "Use the camera";
}

async function startCamera() {
  try {
    const stream = await navigator.mediaDevices.getUserMedia({
      video: { facingMode: "environment" },
    });
    stopCamera();
    cameraStream = stream;
    video.srcObject = stream;
    image = undefined;
    cameraButton.textContent = "Stop the camera";
    await video.play();
    while (cameraStream === stream) {
      runModelAndDraw(video, video.videoWidth, video.videoHeight);
      await new Promise(requestAnimationFrame);
    }
  } catch (error) {
    stopCamera();
    statusLine.textContent =
      error instanceof RangeError
        ? `The camera: ${error.message}.`
        : "No camera. Allow it, and open this page on localhost or over HTTPS.";
  }
}

/** @param {File | undefined} file */
async function openImageFile(file) {
  if (!file) return;
  stopCamera();
  try {
    // The model was trained on the stored pixel values, with no color profile applied.
    const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" });
    const problem = findFileProblem(new Uint8Array(await file.arrayBuffer()));
    if (problem) throw new RangeError(problem);
    image = bitmap;
    refreshPage();
  } catch (error) {
    image = undefined;
    canvas.height = 0;
    const problem =
      error instanceof RangeError
        ? error.message
        : "this browser cannot read it; save it as PNG or JPEG";
    statusLine.textContent = `${file.name}: ${problem}.`;
  }
}

getElement("classes").textContent = model.classes.join(", ");
fileInput.onchange = () => openImageFile(fileInput.files?.[0]);
cameraButton.onclick = () => (cameraStream ? stopCamera() : startCamera());
confidenceSlider.value = String(model.threshold);
confidenceSlider.oninput = refreshPage;
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  openImageFile(event.dataTransfer?.files[0]);
};
statusLine.textContent = "Ready.";
refreshPage();
