"""Tiled prediction, for images whose animals would be too small at the network's input size."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import batched
from typing import TYPE_CHECKING

from livestock_vision.errors import InputError
from livestock_vision.inference.postprocessing import LOW_SCORE_THRESHOLD
from livestock_vision.inference.tile_merging import TilePredictions, merge_tile_predictions
from livestock_vision.inference.tile_selection import TileSelector
from livestock_vision.limits import MAX_INSTANCES
from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import MIN_IMAGE_SIZE, resize_longest_side
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.windows import Window, create_tile_grid

if TYPE_CHECKING:
    from livestock_vision.inference.predictor import Predictor

TileOption = str | int  # AUTO, OFF, or the side of a tile in the pixels of the original image
AUTO = "auto"
OFF = "off"

# The number of frames between two searches in a stream whose frames have not yet decided the tile size.
SEARCH_INTERVAL = 250
# Where coarse masks are within this factor of requiring a search, the search decides, as it uses fine masks.
COARSE_SIZE_MARGIN = 1.15


def parse_tile_option(value: TileOption) -> TileOption:
    """Validate the value of `--tile`, and convert a number to `int`."""
    text = str(value).strip().lower()
    if text in (AUTO, OFF):
        return text
    if not text.isdecimal() or len(text) > len("1000000") or int(text) < MIN_IMAGE_SIZE:
        raise InputError(f"--tile must be auto, off or a tile's side of at least {MIN_IMAGE_SIZE} pixels; got {value}.")
    return int(text)


def apply_tiling(
    predictor: "Predictor",
    predictions: Instances,
    read_original: Callable[[], ImageArray],
    threshold: float,
    tile: TileOption | None = None,
) -> Instances:
    """Return the whole-image `predictions`, or those of tiles if the image is to be tiled.

    Args:
        predictor: The model.
        predictions: The result of `predictor.predict_batch` for the image.
        read_original: Returns the image at its original resolution. It is called only if tiles or probes are run.
        threshold: The minimum score of a prediction.
        tile: Overrides `predictor.tile`.
    """
    tile = tile or predictor.tile
    if tile == OFF:
        return predictions
    selector = TileSelector(predictor.metadata)
    margin = COARSE_SIZE_MARGIN if predictor.omits_fine_masks else 1
    tile_size = tile if isinstance(tile, int) else selector.select_without_probes(predictions, margin)
    if tile_size and tile_size >= max(predictions.size):
        return predictions

    # The search ends with an entire grid, which is usually the final one.
    predict_cached = lru_cache(maxsize=1)(partial(_predict_windows, predictor, read_original()))

    def predict_windows(windows: Sequence[Window]) -> list[TilePredictions]:
        return predict_cached(tuple(windows))

    tile_size = tile_size or selector.search_tile_size(predictions.size, predict_windows)
    if not tile_size or tile_size >= max(predictions.size):
        return predictions
    merged = merge_tile_predictions(predict_windows(create_tile_grid(predictions.size, tile_size)), predictions.size)
    return merged[merged.scores >= threshold][: MAX_INSTANCES + 1]


def _predict_windows(predictor: "Predictor", image: ImageArray, windows: Sequence[Window]) -> list[TilePredictions]:
    """Only one batch of tiles is in memory at a time."""
    metadata = predictor.metadata
    predictor = predictor.with_fine_masks(True)  # The masks decide the tile size, and which instances are merged.
    # Independent of the caller's threshold, because a merged score combines the scores of several tiles.
    min_score = min(LOW_SCORE_THRESHOLD, metadata.threshold, metadata.count_threshold)
    tiles: list[TilePredictions] = []
    for batch in batched(windows, predictor.backend.preferred_batch_size):
        images = [resize_longest_side(window.crop_array(image), metadata.image_size) for window in batch]
        tiles += map(TilePredictions, batch, predictor.predict_batch(images, min_score))
    return tiles


class StreamTiling:
    """The tile size of one video or camera. Once a frame has decided it, it is fixed, so that counts do not jump."""

    def __init__(self, predictor: "Predictor") -> None:
        self._predictor = predictor
        self._selector = TileSelector(predictor.metadata)
        self._frame_size: tuple[int, int] | None = None
        self._tile_size: int | None = None
        self._frame_count = 0

    def select_tile(self, image: ImageArray) -> TileOption:
        """Return the `tile` argument of `apply_tiling` for the stream's next frame."""
        if self._predictor.tile != AUTO:
            return self._predictor.tile
        frame_size = image.shape[0], image.shape[1]
        if frame_size != self._frame_size:
            self._frame_size, self._frame_count = frame_size, 0
            no_predictions = Instances(frame_size, [], [], self._predictor.names)
            self._tile_size = self._selector.select_without_probes(no_predictions)
        is_search_due = self._frame_count % SEARCH_INTERVAL == 0
        self._frame_count += 1  # before the search, which another thread's frame must not repeat
        if self._tile_size is None and is_search_due:
            predict_windows = partial(_predict_windows, self._predictor, image)
            self._tile_size = self._selector.search_tile_size(frame_size, predict_windows)
        return self._tile_size or OFF
