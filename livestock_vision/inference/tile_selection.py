"""Automatic selection of the tile size, from the sizes of the detections in an image and in a few probe tiles.

An image's resolution says nothing about the size of its animals: a 12-megapixel close-up needs one pass, and a 1080p
drone frame needs dozens. Detections that are too small for the model are biased toward the largest animals and toward
groups, so the tile size is refined until the detections in the probes are as large as those of training.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.checkpoints.training_scale import MIN_SCALE_RATIO, TrainingScale
from livestock_vision.inference.tile_merging import TilePredictions
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.windows import TILE_OVERLAP, Window, create_tile_grid

WindowPredictor = Callable[[Sequence[Window]], list[TilePredictions]]

# An image like the training files is searched only if the network's input is this many times smaller.
_MIN_DOWNSCALE_RATIO = 3
# Detections below this fraction of the training size suggest that smaller animals were missed. In a crowded image,
# neighbors merge before that.
_SMALL_RATIO = 0.42
_CROWDED_SMALL_RATIO = 0.62
_CROWDED_COUNT = 12
# The probes must have this many times the detections of the whole-image pass, and this many more.
_MIN_GAIN_RATIO = 1.2
_MIN_GAIN_COUNT = 3
_MIN_DETECTION_COUNT = 3
_MAX_REFINEMENT_COUNT = 4
_CONVERGENCE_TOLERANCE = 0.15
# Tiles that are too large lose animals, so a grid whose estimate is below this fraction of its tile size is replaced.
_MIN_ESTIMATE_RATIO = 0.92
_TILES_PER_PROBE = 4
_MIN_PROBE_COUNT = 3
_MAX_PROBE_COUNT = 12
_BLIND_SEARCH_STEP = 3


class TileSelector:
    """Selects the tile size for one model. A tile size that equals the image's long side means one pass."""

    def __init__(self, metadata: CheckpointMetadata) -> None:
        self._scale = metadata.training_scale or TrainingScale()
        self._image_size = metadata.image_size
        self._threshold = metadata.count_threshold

    def select_without_probes(self, predictions: Instances, margin: float = 1) -> int | None:
        """Return the tile size if the whole-image `predictions` and the image's size decide it, and otherwise None.

        `margin` is a factor on the minimum size of the detections in an image that needs one pass.
        """
        longest_side = max(predictions.size)
        is_larger = self._is_larger_than_training(longest_side)
        if self._scale.tile_size:
            return None if is_larger else self._scale.tile_size
        min_ratio = MIN_SCALE_RATIO if is_larger else _MIN_DOWNSCALE_RATIO
        if longest_side < min_ratio * self._image_size:
            return longest_side
        sizes = self._compute_instance_sizes([predictions])
        small_ratio = _CROWDED_SMALL_RATIO if len(sizes) >= _CROWDED_COUNT else _SMALL_RATIO
        is_ordinary = len(sizes) and np.median(sizes) >= margin * small_ratio * self._scale.instance_size * longest_side
        return longest_side if is_ordinary else None

    def search_tile_size(self, image_size: tuple[int, int], predict_windows: WindowPredictor) -> int | None:
        """Return the tile size, or None if the image has too few animals to tell, and should get one pass.

        Args:
            image_size: The image's height and width.
            predict_windows: Runs the model on windows of the image, with a threshold below `count_threshold`.
        """
        [whole_image] = predict_windows([Window.from_size(image_size)])
        probes = _ProbeRunner(whole_image, predict_windows)
        tile_size = self.select_without_probes(whole_image.instances)
        if self._scale.tile_size:
            if tile_size:
                return tile_size
            tile_size = self._refine_tile_size(probes.run_probes(self._scale.tile_size), probes)
            return self._correct_tile_size(tile_size, image_size, predict_windows)

        if tile_size is None and (tiles := self._find_animals([whole_image], probes)):
            tile_size = self._refine_tile_size(tiles, probes, whole_image)
            if MIN_SCALE_RATIO * tile_size <= max(image_size):
                return self._correct_tile_size(tile_size, image_size, predict_windows)
        is_decided = len(self._compute_instance_sizes([whole_image.instances])) >= _MIN_DETECTION_COUNT
        return max(image_size) if is_decided else None

    def _is_larger_than_training(self, longest_side: int) -> bool:
        return longest_side >= MIN_SCALE_RATIO * self._scale.source_size

    def _find_animals(self, tiles: list[TilePredictions], probes: "_ProbeRunner") -> list[TilePredictions]:
        """Return `tiles`, or else the first smaller probes, with enough detections to measure. Empty if none has."""
        may_probe = self._is_larger_than_training(max(tiles[0].window.size))
        while len(self._compute_instance_sizes([tile.instances for tile in tiles])) < _MIN_DETECTION_COUNT:
            tile_size = max(tiles[0].window.size)
            if not may_probe or tile_size < MIN_SCALE_RATIO * self._image_size:
                return []
            tiles = probes.run_probes(max(tile_size // _BLIND_SEARCH_STEP, self._image_size), _MIN_PROBE_COUNT)
        return tiles

    def _refine_tile_size(
        self, tiles: list[TilePredictions], probes: "_ProbeRunner", baseline: TilePredictions | None = None
    ) -> int:
        """Return the tile size at which the detections have the training size, starting from that of `tiles`.

        If the probes have no clear gain over the whole-image pass `baseline`, return the image's long side.
        """
        tile_size = max(tiles[0].window.size)
        has_gain = False
        for refinement_index in range(_MAX_REFINEMENT_COUNT + 1):
            if baseline and tiles[0] is not baseline:
                tile_count, baseline_count = self._count_in_interiors(tiles, baseline)
                has_gain = tile_count >= max(_MIN_GAIN_RATIO * baseline_count, baseline_count + _MIN_GAIN_COUNT)
                if tile_count <= baseline_count:
                    break
            estimated_size = self._estimate_tile_size(tiles)
            if estimated_size is None:
                break
            previous_size, tile_size = tile_size, estimated_size
            has_converged = abs(tile_size / previous_size - 1) <= _CONVERGENCE_TOLERANCE
            if has_converged or refinement_index == _MAX_REFINEMENT_COUNT:
                break
            tiles = probes.run_probes(tile_size)
        return max(baseline.window.size) if baseline and not has_gain else tile_size

    def _correct_tile_size(self, tile_size: int, image_size: tuple[int, int], predict_windows: WindowPredictor) -> int:
        """Check `tile_size` against its entire grid. Where animals vary in size, a few probes can be 40% off."""
        estimated_size = self._estimate_tile_size(predict_windows(create_tile_grid(image_size, tile_size)))
        return estimated_size if estimated_size and estimated_size < _MIN_ESTIMATE_RATIO * tile_size else tile_size

    def _estimate_tile_size(self, tiles: Sequence[TilePredictions]) -> int | None:
        """Return the tile size at which the median detection has the training size, or None if there are too few."""
        sizes = self._compute_instance_sizes([tile.instances for tile in tiles])
        if len(sizes) < _MIN_DETECTION_COUNT:
            return None
        # A tile is never upsampled, which would add passes and no detail.
        return max(round(np.median(sizes) / self._scale.instance_size), self._image_size)

    def _count_in_interiors(self, tiles: Sequence[TilePredictions], whole_image: TilePredictions) -> tuple[int, int]:
        """Return the counts of both, without the tiles' margins, where parts of animals would favor tiling."""
        tile_count = whole_image_count = 0
        for tile in tiles:
            left, top, right, bottom = tile.window
            margin = round(min(tile.window.size) * TILE_OVERLAP / 2)
            interior = Window(left + margin, top + margin, right - margin, bottom - margin)
            tile_count += self._count_detections(tile, interior)
            whole_image_count += self._count_detections(whole_image, interior)
        return tile_count, whole_image_count

    def _count_detections(self, tile: TilePredictions, window: Window) -> int:
        return int((window.contains_points(tile.image_centers) & (tile.instances.scores >= self._threshold)).sum())

    def _compute_instance_sizes(self, predictions: Sequence[Instances]) -> NDArray[np.float64]:
        """Return the square roots of the areas of the counted detections, in the pixels of the original image."""
        areas = [instances[instances.scores >= self._threshold].areas for instances in predictions]
        return np.sqrt(np.concatenate(areas))


class _ProbeRunner:
    """Runs a sample of a tile grid, among the tiles in which an earlier pass had a detection of any score."""

    def __init__(self, whole_image: TilePredictions, predict_windows: WindowPredictor) -> None:
        self._image_size = whole_image.window.size
        self._predict_windows = predict_windows
        self._centers = whole_image.image_centers

    def run_probes(self, tile_size: int, max_count: int = _MAX_PROBE_COUNT) -> list[TilePredictions]:
        grid = create_tile_grid(self._image_size, tile_size)
        windows = [window for window in grid if window.contains_points(self._centers).any()] or grid
        probe_count = min(max(len(grid) // _TILES_PER_PROBE, _MIN_PROBE_COUNT), max_count, len(windows))
        # Multiples of the golden ratio spread the sample, and unlike a fixed step never align with one column.
        positions = (0.5 + np.arange(probe_count) * (5**0.5 - 1) / 2) % 1
        indices = np.unique((positions * len(windows)).astype(int))
        tiles = self._predict_windows([windows[index] for index in indices])
        self._centers = np.concatenate([self._centers, *(tile.image_centers for tile in tiles)])
        return tiles
