/** Requests to the server. URLs are relative, so each one includes the access token. */

const REQUEST_TIMEOUT_MS = 30000;

/** The `ApiError.status` of a request that got no response. */
export const NO_RESPONSE_STATUS = 0;
export const CONFLICT_STATUS = 409;
export const UNPROCESSABLE_STATUS = 422;

export class ApiError extends Error {
  /**
   * @param {number} status The HTTP status, or `NO_RESPONSE_STATUS`.
   * @param {any} body An error message, or for a conflict the server's current document.
   */
  constructor(status, body) {
    super(typeof body === "string" ? body : "");
    this.status = status;
    this.body = body;
  }
}

/**
 * Post `parameters` as JSON and return the decoded response.
 * @param {string} endpoint A name from the route table in `api.py`.
 * @param {object} parameters
 * @returns {Promise<any>}
 * @throws {ApiError}
 */
export function callApi(endpoint, parameters = {}, timeoutMs = REQUEST_TIMEOUT_MS) {
  const body = JSON.stringify(parameters);
  return sendRequest(`api/${endpoint}`, { method: "POST", body }, timeoutMs);
}

/**
 * @param {string} url
 * @param {RequestInit} request
 * @param {number} timeoutMs
 * @throws {ApiError}
 */
async function sendRequest(url, request, timeoutMs) {
  let response;
  let body;
  try {
    response = await fetch(url, { ...request, signal: AbortSignal.timeout(timeoutMs) });
    const isJson = response.headers.get("content-type") === "application/json";
    body = await (isJson ? response.json() : response.text());
  } catch {
    throw new ApiError(NO_RESPONSE_STATUS, "There is no connection to fewparts.");
  }
  if (!response.ok) throw new ApiError(response.status, body);
  return body;
}

/**
 * Download an image and return its element once it has loaded.
 * @param {string} key
 * @throws {ApiError}
 */
export async function loadImage(key) {
  const image = new Image();
  image.src = `images/${key}`;
  const isLoaded = await new Promise((resolve) => {
    image.onload = () => resolve(true);
    image.onerror = () => resolve(false);
  });
  if (isLoaded) return image;
  // An image element does not expose the response, so the server's message needs a second request.
  await sendRequest(image.src, {}, REQUEST_TIMEOUT_MS);
  throw new ApiError(UNPROCESSABLE_STATUS, "The browser cannot show that image.");
}

/** @param {number} milliseconds */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
