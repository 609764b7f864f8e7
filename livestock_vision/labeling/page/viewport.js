// The zoom and pan transform. An image point p is displayed at p * scale + offset, in CSS pixels of the element.

import { clamp } from "./math.js";

const FIT_MARGIN = 8;
const MIN_VISIBLE_PIXELS = 40;
const MAX_SCALE = 40;

export class Viewport {
  scale = 1;
  offsetX = 0;
  offsetY = 0;
  #onChange;
  #imageSize = { width: 1, height: 1 };
  #isFitted = true;

  constructor(element, onChange) {
    this.element = element;
    this.#onChange = onChange;
    new ResizeObserver(() => (this.#isFitted ? this.fitImage() : this.panBy(0, 0))).observe(element);
  }

  get #fitScale() {
    const availableWidth = this.element.clientWidth - 2 * FIT_MARGIN;
    const availableHeight = this.element.clientHeight - 2 * FIT_MARGIN;
    return Math.min(availableWidth / this.#imageSize.width, availableHeight / this.#imageSize.height);
  }

  /** Center an image of `imageSize`, at the largest scale at which it is entirely visible. */
  fitImage(imageSize = this.#imageSize) {
    this.#imageSize = imageSize;
    this.scale = this.#fitScale;
    this.offsetX = (this.element.clientWidth - imageSize.width * this.scale) / 2;
    this.offsetY = (this.element.clientHeight - imageSize.height * this.scale) / 2;
    this.#isFitted = true;
    this.#onChange();
  }

  /** Multiply the scale by `factor`. The viewport point `anchor`, by default the center, stays fixed. */
  zoomBy(factor, anchor = { x: this.element.clientWidth / 2, y: this.element.clientHeight / 2 }) {
    const scale = Math.min(this.scale * factor, Math.max(MAX_SCALE, this.#fitScale));
    if (scale <= this.#fitScale) {
      this.fitImage();
      return;
    }
    const relativeChange = scale / this.scale - 1;
    this.scale = scale;
    this.panBy((this.offsetX - anchor.x) * relativeChange, (this.offsetY - anchor.y) * relativeChange);
  }

  /** Translate the image, keeping at least `MIN_VISIBLE_PIXELS` of it visible on each axis. */
  panBy(deltaX, deltaY) {
    const clampOffset = (offset, imageLength, viewportLength) =>
      clamp(offset, MIN_VISIBLE_PIXELS - imageLength * this.scale, viewportLength - MIN_VISIBLE_PIXELS);
    this.offsetX = clampOffset(this.offsetX + deltaX, this.#imageSize.width, this.element.clientWidth);
    this.offsetY = clampOffset(this.offsetY + deltaY, this.#imageSize.height, this.element.clientHeight);
    this.#isFitted = false;
    this.#onChange();
  }

  /** Return the position of a pointer event relative to the element. */
  toViewportPoint(event) {
    const { left, top } = this.element.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  /** Return the position of a pointer event in image pixels. */
  toImagePoint(event) {
    const { x, y } = this.toViewportPoint(event);
    return { x: (x - this.offsetX) / this.scale, y: (y - this.offsetY) / this.scale };
  }
}
