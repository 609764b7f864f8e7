// The image list. It is virtualized, so its cost is independent of the number of images.

import { getElement } from "./dom.js";
import { renderRows } from "./list-rows.js";

const ROW_HEIGHT = 28; // The height of `.row` in style.css.
const SCROLL_MARGIN = 2 * ROW_HEIGHT;

/**
 * Bind the list's events, and return a function that updates it.
 *
 * @param {object} editor
 * @param {(image: object) => {state: string, stateLabel: string, detail: string}} describeImage
 */
export function initImageList(editor, describeImage) {
  const { images } = editor;
  const scrollContainer = getElement("image-list");
  const rowContainer = getElement("image-rows");
  let lastOpenedImage = null;

  function scrollToImage(image) {
    const rowTop = images.indexOf(image) * ROW_HEIGHT;
    const minScrollTop = rowTop + ROW_HEIGHT + SCROLL_MARGIN - scrollContainer.clientHeight;
    const maxScrollTop = rowTop - SCROLL_MARGIN;
    scrollContainer.scrollTop = Math.max(Math.min(scrollContainer.scrollTop, maxScrollTop), minScrollTop);
  }

  function updateImageList() {
    if (lastOpenedImage !== editor.image) {
      lastOpenedImage = editor.image;
      scrollToImage(editor.image);
    }
    const firstIndex = Math.floor(scrollContainer.scrollTop / ROW_HEIGHT);
    const visibleImages = images.slice(firstIndex, firstIndex + Math.ceil(innerHeight / ROW_HEIGHT));
    renderRows(rowContainer, visibleImages, (image, index) => {
      const { state, stateLabel, detail } = describeImage(image);
      return {
        title: `${image.name}: ${stateLabel}`,
        isCurrent: image === editor.image,
        top: `${(firstIndex + index) * ROW_HEIGHT}px`,
        markerClass: `state-icon ${state}`,
        primaryText: image.name,
        secondaryText: detail,
        onClick: () => editor.enqueueTask(() => editor.openImage(image)),
      };
    });
  }

  rowContainer.style.height = `${images.length * ROW_HEIGHT}px`;
  scrollContainer.onscroll = updateImageList;
  return updateImageList;
}
