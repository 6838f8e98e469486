// Updates the error report's counts and galleries when the confidence threshold changes.
// Jinja includes this file as a template, so it must not contain doubled braces.

// A gallery with more visible cards than this overflows a typical screen.
const SCROLL_HINT_MIN_CARDS = 6;

/** @param {string} selector */
function queryElements(selector) {
  return /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);
}

/**
 * @typedef {object} ErrorCurve
 * @property {number} imageCount The number of images that can have the error.
 * @property {number[]} errorCounts The number of images with the error, by slider position.
 */
/**
 * @typedef {object} ReportData
 * @property {Record<string, number[]>} outcomeCounts By outcome type, then by slider position.
 * @property {Record<string, ErrorCurve>} errorCurves False rejects and escapes, where defined.
 * @property {number} maxVisibleCards The limit per gallery.
 */
/** @type {ReportData} */
const { outcomeCounts, errorCurves, maxVisibleCards } = JSON.parse(
  queryElements("#report-data")[0].textContent,
);
const slider = /** @type {HTMLInputElement} */ (queryElements("#threshold")[0]);
const limitInputs = /** @type {HTMLInputElement[]} */ (queryElements("[data-rate-limit]"));

/**
 * @param {string} selector
 * @param {string} text
 */
function setText(selector, text) {
  for (const element of queryElements(selector)) element.textContent = text;
}

/**
 * Return the total count of `outcomeTypes` at the slider's position. Absent types count as zero.
 * @param {string[]} outcomeTypes
 */
function countOutcomes(...outcomeTypes) {
  return outcomeTypes.reduce(
    (total, outcomeType) => total + (outcomeCounts[outcomeType]?.[slider.valueAsNumber] ?? 0),
    0,
  );
}

/**
 * Format the correct predictions as a percentage of those plus the errors of `errorTypes`.
 * @param {string[]} errorTypes
 */
function formatCorrectPercentage(...errorTypes) {
  const total = countOutcomes("correct", ...errorTypes);
  return total ? `${Math.round((100 * countOutcomes("correct")) / total)}%` : "–";
}

/**
 * Show the first `maxVisibleCards` cards that apply at `threshold`, and update the counts.
 * @param {string} outcomeType
 * @param {number} threshold
 */
function updateGallery(outcomeType, threshold) {
  let visibleCount = 0;
  for (const card of queryElements(`[data-gallery="${outcomeType}"] figure`)) {
    const { minThreshold, maxThreshold } = card.dataset;
    const applies = Number(minThreshold) < threshold && threshold <= Number(maxThreshold);
    card.hidden = !applies || visibleCount >= maxVisibleCards;
    if (!card.hidden) visibleCount += 1;
  }
  const totalText = countOutcomes(outcomeType).toLocaleString("en");
  const scrollHint = visibleCount > SCROLL_HINT_MIN_CARDS ? " Scroll for more." : "";
  setText(`[data-count="${outcomeType}"]`, totalText);
  setText(
    `[data-visible-count="${outcomeType}"]`,
    visibleCount
      ? `Showing ${visibleCount} of ${totalText}.${scrollHint}`
      : "There are none at this threshold.",
  );
}

/**
 * Return the percentage of images that have an inspection error at a slider position.
 * @param {string} curveKey
 * @param {number} position
 */
function computeErrorPercentage(curveKey, position) {
  const { imageCount, errorCounts } = errorCurves[curveKey];
  return (100 * errorCounts[position]) / imageCount;
}

function updateImageErrors() {
  const position = slider.valueAsNumber;
  for (const [key, { errorCounts }] of Object.entries(errorCurves)) {
    const selector = `[data-image-errors="${key}"]`;
    setText(`${selector} b`, `${computeErrorPercentage(key, position).toFixed(1)}%`);
    setText(`${selector} span`, errorCounts[position].toLocaleString("en"));
  }
}

/**
 * Empty the rate limits, which no longer describe the threshold.
 * @param {HTMLInputElement} [keptInput] The limit to leave as it is.
 */
function clearRateLimits(keptInput) {
  for (const input of limitInputs) if (input !== keptInput) input.value = "";
  setText("#rate-limit-result", "");
}

/**
 * Move the slider to the position that meets the limit in `input` with the fewest errors of the
 * other type. If no position meets it, the lowest rate that can be reached is the limit.
 * @param {HTMLInputElement} input
 */
function applyRateLimit(input) {
  clearRateLimits(input);
  if (!input.value || !input.validity.valid) return;
  const key = String(input.dataset.rateLimit);
  const positions = [];
  for (let position = Number(slider.min); position <= Number(slider.max); position += 1) {
    positions.push(position);
  }
  // Escapes rise with the threshold, and false rejects fall.
  if (key === "escapes") positions.reverse();
  const percentages = positions.map((position) => computeErrorPercentage(key, position));
  const limit = Math.max(input.valueAsNumber, Math.min(...percentages));
  const position = positions[percentages.findIndex((percentage) => percentage <= limit)];
  slider.valueAsNumber = position;
  updateReport();
  const thresholdText = (position / 100).toFixed(2);
  setText(
    "#rate-limit-result",
    limit === input.valueAsNumber
      ? `The threshold ${thresholdText} meets this limit.`
      : `No threshold meets this limit. The lowest rate is ${limit.toFixed(1)}%, at ${thresholdText}.`,
  );
}

function updateReport() {
  const threshold = slider.valueAsNumber / 100;
  setText("#threshold-value", threshold.toFixed(2));
  setText("#threshold-option", `--min-confidence ${threshold.toFixed(2)}`);
  setText(
    "#precision",
    formatCorrectPercentage("misclassification", "false_positive", "missing_label"),
  );
  setText(
    "#recall",
    formatCorrectPercentage("misclassification", "false_negative", "low_confidence"),
  );
  for (const outcomeType of Object.keys(outcomeCounts)) updateGallery(outcomeType, threshold);
  updateImageErrors();
}

/** Publish the height of the sticky controls, which depends on the window's width, to the CSS. */
function updateControlsHeight() {
  const controlsHeight = queryElements(".controls")[0].offsetHeight;
  document.documentElement.style.setProperty("--controls-height", `${controlsHeight}px`);
}

slider.addEventListener("input", () => {
  clearRateLimits();
  updateReport();
});
for (const input of limitInputs) input.addEventListener("input", () => applyRateLimit(input));
addEventListener("resize", updateControlsHeight);
updateReport();
updateControlsHeight();
