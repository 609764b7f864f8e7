import numpy as np
import pytest
from PIL import Image

from livestock_vision.checkpoints.training_scale import TrainingScale
from livestock_vision.errors import InputError
from livestock_vision.inference import tiling
from livestock_vision.inference.pipeline import predict_sources, resolve_predictor
from livestock_vision.inference.sources import find_sources
from livestock_vision.inference.tile_selection import TileSelector
from livestock_vision.inference.tiling import OFF, StreamTiling, parse_tile_option
from livestock_vision.structures.windows import create_tile_grid
from tests.support.blob_model import TRAINING_SCALE, create_blob_predictor, draw_blob_grid

SIZE = (400, 600)
HERD, HERD_CENTERS = draw_blob_grid(SIZE, radius=9, spacing=47)
CLOSE_UP, CLOSE_UP_CENTERS = draw_blob_grid(SIZE, radius=55, spacing=190)
EMPTY = np.full_like(HERD, 60)


@pytest.fixture
def predictor(monkeypatch):
    return create_blob_predictor(monkeypatch)


@pytest.mark.parametrize("offset", [0, 13])
def test_auto_counts_each_small_animal_once(predictor, offset):
    image, centers = draw_blob_grid(SIZE, radius=9, spacing=47, offset=offset)

    predictions = predictor(image)

    assert len(predictor.with_tile("off")(image)) == 0
    assert len(predictions) == len(centers)
    assert predictions.dense_masks()[:, centers[:, 1], centers[:, 0]].sum(0).tolist() == [1] * len(centers)
    assert predictions.areas == pytest.approx(np.pi * 9**2, rel=0.25)


def test_auto_does_not_repeat_the_grid_that_confirmed_the_tile_size(predictor, monkeypatch):
    monkeypatch.setattr(TileSelector, "_refine_tile_size", lambda *_: 106)

    assert len(predictor(HERD)) == len(HERD_CENTERS)
    assert predictor.backend.image_sizes.count((106, 106)) == len(create_tile_grid(SIZE, 106))


def test_auto_corrects_tile_size_of_unrepresentative_probes(predictor, monkeypatch):
    monkeypatch.setattr(TileSelector, "_refine_tile_size", lambda *_: 150)
    expected_size = np.sqrt(np.pi * 9**2) / TRAINING_SCALE.instance_size

    assert len(predictor(HERD)) == len(HERD_CENTERS)
    assert predictor.backend.image_sizes[-1][0] == pytest.approx(expected_size, rel=0.1)


def test_auto_runs_one_pass_on_close_up(predictor):
    assert len(predictor(CLOSE_UP)) == len(CLOSE_UP_CENTERS)
    assert predictor.backend.image_sizes == [SIZE]


def test_auto_does_not_tile_small_animals_that_one_pass_detects(predictor):
    image, centers = draw_blob_grid(SIZE, radius=24, spacing=100)

    assert len(predictor(image)) == len(centers)
    assert 1 < len(predictor.backend.image_sizes) <= 5


def test_auto_tiles_without_stored_training_scale(monkeypatch):
    image, centers = draw_blob_grid((300, 1000), radius=14, spacing=70)

    assert len(create_blob_predictor(monkeypatch, training_scale=None)(image)) == len(centers)


def test_auto_uses_tile_size_of_training_crops(monkeypatch):
    predictor = create_blob_predictor(monkeypatch, TrainingScale(source_size=600, tile_size=100))

    assert len(predictor(HERD)) == len(HERD_CENTERS)
    assert set(predictor.backend.image_sizes[1:]) == {(100, 100)}


def test_animal_larger_than_tile_is_merged_from_its_parts(predictor):
    predictions = predictor.with_tile(100)(CLOSE_UP)

    assert predictions.areas == pytest.approx([np.pi * 55**2] * len(CLOSE_UP_CENTERS), rel=0.05)


def test_pipeline_tiles_files_as_the_predictor_does(predictor, tmp_path):
    Image.fromarray(HERD).save(tmp_path / "herd.jpg", quality=95)
    sources = find_sources(tmp_path)

    [result] = predict_sources(predictor, sources, 0.5)
    [untiled_result] = predict_sources(resolve_predictor(predictor, None, "off"), sources, 0.5)

    assert len(result.predictions) == len(HERD_CENTERS)
    assert result.predictions.masks == predictor(tmp_path / "herd.jpg").masks
    assert len(untiled_result.predictions) == 0


@pytest.mark.parametrize(("first_frame", "is_tiled"), [(HERD, True), (CLOSE_UP, False)])
def test_stream_keeps_its_first_decision(predictor, monkeypatch, first_frame, is_tiled):
    monkeypatch.setattr(tiling, "SEARCH_INTERVAL", 1)
    stream = StreamTiling(predictor)

    tile_size = stream.select_tile(first_frame)
    pass_count = len(predictor.backend.image_sizes)

    assert (tile_size < max(SIZE)) == is_tiled
    assert {stream.select_tile(frame) for frame in (EMPTY, HERD, CLOSE_UP)} == {tile_size}
    assert len(predictor.backend.image_sizes) == pass_count


def test_stream_that_starts_empty_is_searched_again_after_interval(predictor, monkeypatch):
    monkeypatch.setattr(tiling, "SEARCH_INTERVAL", 3)
    stream = StreamTiling(predictor)

    tiles = [stream.select_tile(frame) for frame in (EMPTY, HERD, HERD, HERD)]

    assert tiles[:3] == [OFF] * 3
    assert tiles[3] < max(SIZE)


@pytest.mark.parametrize(("value", "expected"), [("640", 640), (np.int64(64), 64), ("Auto", "auto"), ("off", "off")])
def test_parse_tile_option(value, expected):
    assert parse_tile_option(value) == expected


@pytest.mark.parametrize("value", [0, "63", "-640", "on", True, "6.5", "640x480", ""])
def test_parse_tile_option_rejects_invalid_value(value):
    with pytest.raises(InputError, match="--tile must be auto, off or"):
        parse_tile_option(value)


def test_one_stage_count_uses_no_margin_for_coarse_masks(predictor, monkeypatch):
    monkeypatch.setattr(tiling, "COARSE_SIZE_MARGIN", 100)

    predictor.with_fine_masks(False)(CLOSE_UP)

    assert predictor.backend.image_sizes == [SIZE]


def test_tiles_have_fine_masks_even_for_a_count(predictor, monkeypatch):
    predict_batch = type(predictor).predict_batch
    fine_mask_flags = []

    def record_flag(self, *arguments):
        fine_mask_flags.append(self.fine_masks)
        return predict_batch(self, *arguments)

    monkeypatch.setattr(type(predictor), "predict_batch", record_flag)
    assert len(predictor.with_fine_masks(False)(HERD)) == len(HERD_CENTERS)
    assert not fine_mask_flags[0] and all(fine_mask_flags[1:])
