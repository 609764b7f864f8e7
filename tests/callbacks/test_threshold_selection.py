from pathlib import Path
from types import SimpleNamespace

import pytest

import livestock_vision as lv
from livestock_vision.callbacks.threshold_selection import ThresholdSelection
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.datasets.split_records import build_split_record
from livestock_vision.datasets.synthetic import write_synthetic_dataset
from tests.support.evaluation import make_squares
from tests.support.training import create_datamodule

CORNERS = [(0, 0), (20, 0), (40, 0)]


def create_metadata():
    return CheckpointMetadata(network="MPDFDetSeg", network_options={}, classes={"a": 1}, image_size=64)


def simulate_fit(metadata, optimum, image_count, datamodule=None, ckpt_path=None):
    """Run the hooks of two validations on which `optimum` is optimal, and return the reloaded metadata and metrics."""
    predictions = make_squares(CORNERS, [0, 0, 0], [0.99, optimum + 0.005, optimum - 0.005])
    targets = make_squares(CORNERS[:2], [0, 0])
    model = SimpleNamespace(metadata=metadata, metrics=lv.InstanceMetrics())
    trainer = SimpleNamespace(
        state=SimpleNamespace(fn="fit"), sanity_checking=False, datamodule=datamodule, ckpt_path=ckpt_path
    )
    callback = ThresholdSelection()
    callback.on_fit_start(trainer, model)
    if datamodule:
        metadata.split = build_split_record(datamodule.dataset)
    for _ in range(2):
        model.metrics.reset()
        callback.on_validation_epoch_start(trainer, model)
        model.metrics.update([predictions] * image_count, [targets] * image_count)
        logged_metrics = model.metrics.compute()
        model.evaluation = model.metrics.evaluation
        callback.on_validation_end(trainer, model)
    return CheckpointMetadata(**metadata.model_dump()), logged_metrics


def test_thresholds_shrink_on_other_data_and_after_resume():
    source, _ = simulate_fit(create_metadata(), 0.6, 20)
    assert (source.threshold, source.count_threshold, source.threshold_prior) == (0.6, 0.6, None)

    tuned, logged_metrics = simulate_fit(source, 0.3, 5)
    assert (tuned.threshold, tuned.count_threshold, tuned.threshold_image_count) == (0.5, 0.5, 15)
    assert (logged_metrics["count_threshold"], logged_metrics["count_mae"], logged_metrics["recall"]) == (0.5, 1, 0.5)

    resumed, _ = simulate_fit(tuned, 0.15, 5, ckpt_path="last.ckpt")
    assert resumed.count_threshold == 0.45


@pytest.mark.parametrize(
    ("has_fingerprint", "ckpt_path", "expected_threshold"),
    [(True, None, 0.3), (True, "last.ckpt", 0.3), (False, "last.ckpt", 0.3), (False, None, 0.4)],
)
def test_thresholds_do_not_shrink_on_same_data(has_fingerprint, ckpt_path, expected_threshold):
    metadata, _ = simulate_fit(create_metadata(), 0.6, 20)
    if not has_fingerprint:
        metadata.validation_fingerprint = None
    assert simulate_fit(metadata, 0.3, 20, ckpt_path=ckpt_path)[0].threshold == expected_threshold


def test_split_record_identifies_validation_images_of_datamodule(dataset_directory):
    write_synthetic_dataset(Path("barn"), {"train": 2, "val": 2}, (48, 64), seed=7)
    datamodule = create_datamodule(dataset_directory)
    metadata, _ = simulate_fit(create_metadata(), 0.9, 19, datamodule)
    metadata, _ = simulate_fit(metadata, 0.6, 20, datamodule)  # as after a change of `limit_val_batches`
    assert metadata.threshold == 0.6
    assert simulate_fit(metadata, 0.3, 5, create_datamodule("barn"), "last.ckpt")[0].threshold == 0.5
