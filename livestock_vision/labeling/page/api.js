// The HTTP client for the local server.

const HTTP_CONFLICT = 409;

export class ServerError extends Error {
  /**
   * @param {number} status The HTTP status code, or 0 if there was no response.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Return the error for a resource that another tab or program has modified. */
  static createConflict(message) {
    return new ServerError(HTTP_CONFLICT, message);
  }

  get isConflict() {
    return this.status === HTTP_CONFLICT;
  }
}

async function sendRequest(method, path, body) {
  const options = { method };
  if (body) {
    options.body = JSON.stringify(body);
    options.headers = { "Content-Type": "application/json" };
  }
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new ServerError(0, "The server is not running. Keep this tab open and restart livestock label.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `The request failed with HTTP status ${response.status}.`;
  throw new ServerError(response.status, message);
}

/** Send a request to `api/${path}` and return the parsed response. Throws `ServerError` on failure. */
export async function requestJson(method, path, body) {
  const response = await sendRequest(method, path, body);
  return response.json();
}

export async function fetchImageBitmap(imageId) {
  const response = await sendRequest("GET", `images/${imageId}/jpeg`);
  return createImageBitmap(await response.blob());
}
