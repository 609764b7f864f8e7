import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.commands.export import _select_samples
from livestock_vision.datasets.split_records import build_split_record
from livestock_vision.datasets.synthetic import write_synthetic_dataset
from livestock_vision.inference.exports import DATA_RECORD_FILENAME, _build_data_record, attach_data_record
from livestock_vision.training.stored_config import load_evaluation_configs, load_fine_tuning_configs
from tests.support.training import create_datamodule


def get_splits(datamodule):
    return {sample.name: sample.split for sample in datamodule.dataset.samples}


def create_fold_datamodule(directory, fold):
    datamodule = create_datamodule(directory, num_folds=3, fold=fold)
    datamodule.setup("fit")
    return datamodule


@pytest.fixture(scope="module")
def fold_metadata(dataset_directory):
    """The metadata of a model that was trained on fold 1 of 3."""
    dataset = create_fold_datamodule(dataset_directory, 1).dataset
    return CheckpointMetadata(
        network="MPDFDetSeg",
        network_options={},
        classes=dataset.classes,
        image_size=64,
        config={"data": {"init_args": {"root": str(dataset_directory), "num_folds": 3, "fold": 1}}},
        split=build_split_record(dataset),
        trained_on=[sample.digest for sample in dataset.get_samples("train")],
    )


@pytest.fixture(scope="module")
def expected_splits(fold_metadata):
    return {name: split for name, (split, *_) in fold_metadata.split.items()}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"fold": 0}, "requires --data.num_folds"),
        ({"num_folds": 3}, "requires --data.fold, from 0 to 2"),
        ({"num_folds": 1, "fold": 0}, "at least 2; got 1"),
        ({"num_folds": 3, "fold": 3}, "from 0 to 2; got 3"),
        ({"num_folds": 3, "fold": -1}, "from 0 to 2; got -1"),
        ({"num_folds": 3, "fold": 0.5}, "from 0 to 2; got 0.5"),
    ],
)
def test_invalid_fold_options_are_rejected(options, expected_message):
    with pytest.raises(lv.InputError, match=expected_message):
        lv.LivestockDataModule("data", **options)


def test_test_loader_has_fold_of_pooled_splits(dataset_directory, caplog):
    datamodule = lv.PigDataModule(dataset_directory, image_size=64, num_folds=3, fold=np.int64(1))
    datamodule.setup("test")
    with caplog.at_level(logging.INFO, "livestock_vision"):
        assert len(datamodule.test_dataloader().dataset) == 7
    assert "Pooling the predefined splits (12 train, 5 val, 4 test)" in caplog.text
    assert datamodule.active_fold == (1, 3)


@pytest.mark.parametrize("options", [{}, {"num_folds": 3, "fold": 1}])
def test_recorded_fold_is_restored_in_extended_dataset(options, dataset_directory, fold_metadata, expected_splits):
    shutil.copytree(dataset_directory, "data")
    write_synthetic_dataset(Path("data/more"), {"train": 3}, (48, 64), seed=9)
    datamodule = create_datamodule("data", **options)
    datamodule.apply_metadata(fold_metadata, resume=bool(options))
    assert get_splits(datamodule) == expected_splits and datamodule.active_fold == (1, 3)

    # A stock Trainer resolves the splits before it loads the checkpoint.
    datamodule = create_fold_datamodule("data", 1)
    datamodule.apply_metadata(fold_metadata)
    assert get_splits(datamodule).items() > expected_splits.items()


def test_other_dataset_is_not_divided_into_folds(fold_metadata):
    write_synthetic_dataset(Path("other"), {"": 4}, (48, 64), seed=9)
    [stored_config] = load_evaluation_configs([], fold_metadata)
    datamodule = lv.LivestockDataModule(**stored_config["data"]["init_args"] | {"root": "other"})
    datamodule.apply_metadata(fold_metadata)
    assert datamodule.get_evaluation_split("test") == "all" and datamodule.active_fold is None


@pytest.mark.parametrize("options", [{}, {"num_folds": 3, "fold": 2}, {"num_folds": 4, "fold": 1}])
def test_resume_rejects_other_fold(options, dataset_directory, fold_metadata):
    with pytest.raises(lv.InputError, match="trained on fold 1 of 3"):
        create_datamodule(dataset_directory, **options).apply_metadata(fold_metadata, resume=True)


def test_export_restores_fold(fold_metadata, expected_splits):
    validation_samples, calibration_samples = _select_samples(fold_metadata, None, 100)
    assert {expected_splits[sample.name] for sample in validation_samples} == {"val"}
    assert {expected_splits[sample.name] for sample in calibration_samples} == {"train"}

    Path(DATA_RECORD_FILENAME).write_text(_build_data_record(fold_metadata).model_dump_json())
    data_options = attach_data_record(fold_metadata, Path()).data_options
    assert (data_options["fold"], data_options["num_folds"]) == (1, 3)


def test_fine_tuning_does_not_inherit_fold(fold_metadata):
    [recipe] = load_fine_tuning_configs([], fold_metadata)
    assert recipe["data"]["init_args"].keys().isdisjoint({"fold", "num_folds"})


def test_source_model_does_not_change_fold_and_its_training_images_are_reported(dataset_directory, fold_metadata):
    fine_tuned = create_datamodule(dataset_directory, num_folds=3, fold=0)
    fine_tuned.resolve_splits(previous=fold_metadata)
    continued = create_fold_datamodule(dataset_directory, 0)
    expected = get_splits(continued)
    for _ in range(2):
        continued.apply_metadata(fold_metadata)

    leaked_names = [name for name, split in expected.items() if split != "train" == fold_metadata.split[name][0]]
    for datamodule in (fine_tuned, continued):
        assert get_splits(datamodule) == expected
        assert [issue.file for issue in datamodule.dataset.problems if issue.kind == "leak"] == leaked_names != []
