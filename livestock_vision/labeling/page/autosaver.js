// Synchronizes a document to the server. A change counts as saved only after the server acknowledges it.

import { ServerError, requestJson } from "./api.js";

const RETRY_DELAY_MS = 1500;

/**
 * @typedef {object} SavedDocument
 * @property {string} apiPath The resource that `GET` loads and `PUT` replaces.
 * @property {object} snapshot The content. It is immutable, so a change can be detected by identity.
 * @property {(snapshot: object) => object} serializeSnapshot Returns the body of a `PUT`, without the revision.
 * @property {(response: object) => void} loadContent Replaces the content with the response of a `GET`.
 * @property {(response: object) => void} [updateMetadata] Receives each response.
 */

export class Autosaver {
  /** The `ServerError` of the last request, or null if it succeeded. */
  error = null;
  /** The number of save requests so far. */
  requestCount = 0;
  #onStatusChange;
  #savedSnapshot;
  #inFlightRequest = null;
  /** The snapshot of a request that received no response. */
  #unacknowledgedSnapshot = null;
  #retryTimeoutId = 0;

  /**
   * @param {SavedDocument} savedDocument
   * @param {string} revision The revision of the resource from which the document was loaded.
   * @param {() => void} onStatusChange
   */
  constructor(savedDocument, revision, onStatusChange) {
    this.document = savedDocument;
    this.revision = revision;
    this.#onStatusChange = onStatusChange;
    this.#savedSnapshot = savedDocument.snapshot;
  }

  get hasUnsavedEdits() {
    return this.#savedSnapshot !== this.document.snapshot || Boolean(this.#inFlightRequest);
  }

  get isSaved() {
    return !this.hasUnsavedEdits && !this.error;
  }

  get hasConflict() {
    return Boolean(this.error?.isConflict);
  }

  /** @returns {Promise<boolean>} Whether all changes are saved. */
  async saveChanges() {
    while (!this.isSaved && !this.hasConflict) {
      this.#inFlightRequest ??= this.#sendSnapshot().finally(() => {
        this.#inFlightRequest = null;
        this.#onStatusChange();
      });
      await this.#inFlightRequest;
      if (this.error) break;
    }
    return this.isSaved;
  }

  /** Stop retrying a failed save. */
  cancelRetry() {
    clearTimeout(this.#retryTimeoutId);
  }

  /** Raise a conflict that was detected without a save. */
  raiseConflict(message) {
    this.error = ServerError.createConflict(message);
    this.#onStatusChange();
  }

  /** Resolve a conflict, either by overwriting the server's version or by loading it. */
  async resolveConflict({ keepLocal }) {
    const response = await requestJson("GET", this.document.apiPath);
    if (!keepLocal) this.document.loadContent(response);
    this.document.updateMetadata?.(response);
    this.revision = response.revision;
    this.#savedSnapshot = keepLocal ? null : this.document.snapshot;
    this.error = null;
    this.#onStatusChange();
    await this.saveChanges();
  }

  async #sendSnapshot() {
    this.cancelRetry();
    this.requestCount += 1;
    // A request with no response may have been applied, and then only an identical retry avoids a conflict.
    const snapshot = this.#unacknowledgedSnapshot ?? this.document.snapshot;
    const requestBody = { revision: this.revision, ...this.document.serializeSnapshot(snapshot) };
    try {
      const response = await requestJson("PUT", this.document.apiPath, requestBody);
      this.document.updateMetadata?.(response);
      this.revision = response.revision;
      this.#savedSnapshot = snapshot;
      this.#unacknowledgedSnapshot = null;
      this.error = null;
    } catch (error) {
      this.error = error;
      this.#unacknowledgedSnapshot = error.status ? null : snapshot;
      this.#retryTimeoutId = setTimeout(() => this.saveChanges(), RETRY_DELAY_MS);
    }
  }
}
