import shutil
from pathlib import Path

import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.checkpoints.loading import read_checkpoint
from livestock_vision.checkpoints.lookup import find_checkpoint
from livestock_vision.datasets.synthetic import generate_pen_image, write_synthetic_dataset
from livestock_vision.media.images import write_jpeg
from livestock_vision.training.fit_cli import FitCLI
from tests.support.environment import TINY_RUN_ARGUMENTS
from tests.support.lane import write_video
from tests.support.runs import read_json

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("skip_plot_rendering")]

STUDENT_ARGUMENTS = [
    *TINY_RUN_ARGUMENTS,
    *("--model.backbone", "null", "--model.frozen_stem", "false"),
    *("--trainer.max_epochs", "1", "--trainer.limit_train_batches", "1", "--trainer.limit_val_batches", "1"),
]


def read_metadata(run_directory):
    return read_checkpoint(find_checkpoint(run_directory))[1]


@pytest.fixture
def source_directory(trained_run):
    """Six new images, a video, a copy of a train and of a test image, and a corrupt file."""
    write_synthetic_dataset(Path("annotated"), {"": 6}, (120, 160), seed=7)
    shutil.copytree("annotated", "source", ignore=shutil.ignore_patterns("*.json"))
    write_video("source/walk.avi", [generate_pen_image(np.random.default_rng(8), (120, 160))[0]] * 3)
    shutil.copy(trained_run.parent / "data/train/train-000.jpg", "source/first.jpg")
    write_jpeg(Path("source/second.jpg"), lv.read_image(trained_run.parent / "data/test/test-000.jpg"), quality=70)
    Path("source/corrupt.jpg").write_bytes(b"no image")
    return Path("source")


@pytest.fixture
def stop_before_training(monkeypatch):
    monkeypatch.setattr(FitCLI, "fit", lambda self, **options: None)
    monkeypatch.setattr(FitCLI, "after_fit", lambda self: None)


def test_distill_writes_run_that_resumes_and_reports_training_images(run_cli, trained_run, source_directory):
    source_files = sorted(source_directory.iterdir())
    options = ["--ckpt_path", trained_run, "--max_uncertainty", 1, *STUDENT_ARGUMENTS]
    result = run_cli("distill", source_directory, *options)

    assert result.exit_code == 1 and "corrupt.jpg" in result.stderr, result.stderr
    assert "Added 7 pseudo-labeled and 0 annotated images; excluded 2, of which 1 are related" in result.stdout
    assert sorted(source_directory.iterdir()) == source_files
    assert read_json("runs/distill-1/split.json") == read_json(trained_run / "split.json")
    samples = lv.read_dataset("runs/distill-1/pseudo_labels").samples
    assert len(samples) == 7 and all(sample.is_model_labelled for sample in samples)
    expected_digests = {*read_metadata(trained_run).trained_on, *(sample.digest for sample in samples)}
    assert set(read_metadata("runs/distill-1").trained_on) == expected_digests

    Path("runs/distill-1").rename("student")
    shutil.rmtree(source_directory)
    result = run_cli("fit", "--ckpt_path", "student", "--trainer.max_epochs", 2, "--trainer.limit_val_batches", 0)
    assert result.exit_code == 0 and "Training on 103 images" in result.stderr, result.stderr
    assert read_json("student/split.json") == read_json(trained_run / "split.json")

    run_cli("test", "--ckpt_path", "student", "--data.root", "student/pseudo_labels").assert_error("pseudo-labels")
    shutil.rmtree("student/pseudo_labels")
    run_cli("fit", "--ckpt_path", "student").assert_error("--data.pseudo_labels")
    notes = lv.test("student", data={"root": "annotated"}).metrics["notes"]
    assert any("trained on 6 of these images" in note for note in notes)


@pytest.mark.usefixtures("stop_before_training")
def test_distill_restores_generated_split_of_moved_dataset(trained_run, source_directory):
    # Without its split directories, the dataset would get another split, and the new images would be part of it.
    for index, split in enumerate(("train", "val", "test")):
        shutil.copytree(trained_run.parent / "data" / split, f"moved/batch{index}")
    shutil.copytree("annotated", "moved/new")
    Path("student").mkdir()
    Path("student/notes.txt").touch()

    options = {"out": "student", "overwrite": True, "arguments": STUDENT_ARGUMENTS, "data": {"root": "moved"}}
    result = lv.distill("moved", trained_run, **options)

    assert (result.pseudo_labeled, result.annotated) == (0, 6)
    assert (result.excluded["held_out"], result.excluded["in_train_split"]) == (21, 96)
    for split, names in read_json(trained_run / "split.json").items():
        assert [Path(name).name for name in read_json("student/split.json")[split]] == [Path(n).name for n in names]


def test_distill_rejects_invalid_input_without_output(run_cli, trained_run, source_directory):
    data_directory = trained_run.parent / "data"
    shutil.copytree(data_directory, "edited", ignore=shutil.ignore_patterns("test"))
    cases = [
        (["missing.mp4"], "missing.mp4 does not exist"),
        (["rtsp://127.0.0.1/pen"], "camera"),
        (["source", "--max_frames", 0], "--max_frames"),
        (["source", "--seconds", 0], "--seconds"),
        (["source", "--max_uncertainty", 2], "--max_uncertainty"),
        (["source", "--data.split_seed", 3], "the teacher's split"),
        (["source", "--data.root", "edited"], "12 images are missing"),
        (["source", "--out", "source/student"], "inside the input"),
        (["source/second.jpg", "source/corrupt.jpg"], "1 related to validation or test images; "),
    ]
    paths = sorted(Path().rglob("*"))
    for arguments, expected_message in cases:
        run_cli("distill", *arguments, "--ckpt_path", trained_run, *STUDENT_ARGUMENTS).assert_error(expected_message)
    assert sorted(Path().rglob("*")) == paths
