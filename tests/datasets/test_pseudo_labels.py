import shutil
from pathlib import Path

import livestock_vision as lv
from livestock_vision.datasets.pseudo_labels import PseudoLabels, write_pseudo_labels
from livestock_vision.datasets.synthetic import CLASSES, write_synthetic_dataset
from tests.support.training import create_datamodule


def write_labels(directory, extra_samples=()):
    write_synthetic_dataset(Path("source"), {"test": 3}, (90, 120), seed=9)
    samples = [*lv.read_dataset("source").samples, *extra_samples]
    write_pseudo_labels(
        PseudoLabels(samples, ["teacher_digest", "other"], {"teacher_digest": "signature"}), CLASSES, Path(directory)
    )


def test_pseudo_labels_extend_only_training_data(dataset_directory):
    dataset = lv.read_dataset(dataset_directory)
    write_labels("labels", extra_samples=[dataset.get_samples(split)[0] for split in ("train", "val", "test")])
    datamodule = create_datamodule(dataset_directory, pseudo_labels="labels")
    assert len(datamodule.train_dataloader().dataset) == 12 + 3
    assert len(datamodule.dataset.samples) == len(dataset.samples)
    signatures = datamodule.compute_training_signatures()
    assert signatures["teacher_digest"] == "signature"
    assert datamodule.get_training_digests() == {*signatures, "other"}


def test_enclosing_dataset_does_not_read_pseudo_labels(dataset_directory):
    shutil.copytree(dataset_directory, "data")
    write_labels("data/run/pseudo_labels")
    assert len(lv.read_dataset("data").samples) == len(lv.read_dataset(dataset_directory).samples)
    assert len(lv.read_dataset("data/run/pseudo_labels").samples) == 3
