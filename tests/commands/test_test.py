import json
import shutil
from pathlib import Path

import cv2
import pytest
import torch

import livestock_vision as lv
from livestock_vision.datasets.synthetic import write_synthetic_dataset
from livestock_vision.media.images import write_jpeg
from livestock_vision.utils.locking import lock_directory
from tests.support.coco_reference import compute_coco_metrics
from tests.support.runs import ONE_EPOCH_ARGUMENTS, read_json

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("skip_plot_rendering")]


class CodeExecutingPickle:
    def __reduce__(self):
        return Path("executed").touch, ()


def test_default_scores_newest_run_like_pycocotools(trained_run, run_cli):
    shutil.copytree(trained_run, "runs/pig-1")
    dataset_root = trained_run.parent / "data"
    result = run_cli("test")
    assert result.exit_code == 0 and "runs/pig-1" in result.stderr and str(dataset_root) in result.stderr

    metrics = read_json("runs/test-1/metrics.json")
    assert metrics["mask_ap50"] > 0.5
    assert (metrics["split"], metrics["images"], metrics["notes"]) == ("test", 12, [])
    annotation_path = dataset_root / "test/_annotations.coco.json"
    expected, _ = compute_coco_metrics(annotation_path, Path("runs/test-1/predictions.json"))
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert len(Path("runs/test-1/matches.jsonl").read_text().splitlines()) == 12


def test_overwrite_keeps_user_files_and_respects_lock(trained_run, run_cli):
    command = ["test", "--ckpt_path", trained_run, "--out", "scores"]
    assert run_cli(*command).exit_code == 0
    run_cli(*command).assert_error("--overwrite")
    with lock_directory(Path("scores")):
        run_cli(*command, "--overwrite").assert_error("in use")
    run_cli(*command, "--overwrite", "--data.root", "scores").assert_error("overwrite the input")

    user_file = Path("scores/report_figures/custom.pdf")
    user_file.write_text("user data")
    assert run_cli(*command, "--overwrite").exit_code == 0
    assert user_file.read_text() == "user data"


def test_classes_are_matched_by_name_and_keep_dataset_ids(trained_run, run_cli):
    annotation_path = shutil.copytree(trained_run.parent / "data/test", Path("data")) / "_annotations.coco.json"
    coco = read_json(annotation_path)
    coco["categories"] = [{"id": 3, "name": "unused"}, {"id": 17, "name": "pig"}]
    coco["annotations"] = [annotation | {"category_id": 17} for annotation in coco["annotations"]]
    annotation_path.write_text(json.dumps(coco))

    result = lv.test(trained_run, data={"root": "data"})
    assert result.metrics["split"] == "all"
    assert result.metrics["mask_ap"] == lv.test(trained_run).metrics["mask_ap"]
    predictions = read_json(result.folder / "predictions.json")["annotations"]
    assert {prediction["category_id"] for prediction in predictions} == {17}

    annotation_path.write_text(annotation_path.read_text().replace('"pig"', '"cow"'))
    run_cli("test", "--ckpt_path", trained_run, "--data.root", "data").assert_error("cow", "pig")


def test_checkpoint_options_are_not_silently_overridden(trained_run, run_cli):
    run_cli("test", "--ckpt_path", trained_run, "--model.size", "m").assert_error("--model.size")
    assert lv.test(trained_run, config="deer.yaml").metrics["image_size"] == 96


def test_notes_report_training_images_and_different_image_size(trained_run):
    result = lv.test(trained_run, data={"root": trained_run.parent / "data/train", "image_size": 64})
    training_note, size_note = result.metrics["notes"]
    assert "trained on 96 of these" in training_note
    assert "96 px" in size_note and "64 px" in size_note


def test_scores_exclude_resized_copies_of_training_images(trained_run, run_cli):
    dataset = lv.read_dataset(trained_run.parent / "data")
    shutil.copytree(dataset.root / "test", "data")
    copied_path = Path("data/test-000.jpg")
    write_jpeg(copied_path, cv2.resize(dataset.get_samples("train")[0].read_image()[2:-2, 2:-2], (160, 120)))

    result = run_cli("test", "--ckpt_path", trained_run, "--data.root", "data", "--out", "out")
    assert "Scored 11 images (split: all); excluded 1 near-duplicate of" in result.stdout
    metrics = read_json("out/metrics.json")
    assert (metrics["training_duplicates"], list(metrics["excluded_images"])) == (1, [copied_path.name])
    assert metrics["with_duplicates"]["images"] == len(read_json("out/predictions.json")["images"]) == 12
    assert "trained on 1 of these images" in Path("out/report.html").read_text("utf-8")


def test_generated_split_is_reused_after_dataset_moves_and_grows(run_cli):
    write_synthetic_dataset(Path("data"), {"": 20}, (90, 120))
    assert run_cli("fit", "--data.root", "data", *ONE_EPOCH_ARGUMENTS, "--data.split_seed", "3").exit_code == 0
    names_by_split = read_json("runs/deer-1/split.json")
    assert [len(names) for names in names_by_split.values()] == [14, 2, 4]

    shutil.move("data", "moved")
    write_synthetic_dataset(Path("moved/more"), {"": 6}, (90, 120), seed=9)
    for path in Path("moved").glob("*.jpg"):  # Re-encoding changes the digests.
        write_jpeg(path, lv.read_image(path))
    result = lv.test(data={"root": "moved"})
    assert "6 images are not in the run's split" in result.metrics["notes"][0]
    scored_images = read_json(result.folder / "predictions.json")["images"]
    assert [image["file_name"] for image in scored_images] == names_by_split["test"]


def test_missing_test_split_falls_back_to_validation_with_note(dataset_directory, run_cli):
    shutil.copytree(dataset_directory, "data", ignore=shutil.ignore_patterns("test"))
    run_cli("fit", "--data.root", "data", *ONE_EPOCH_ARGUMENTS)
    assert "validation images, which were used to select the model" in run_cli("test").stderr
    assert read_json("runs/test-1/metrics.json")["split"] == "val"


def test_invalid_checkpoint_is_rejected_with_cause(trained_run, dataset_directory, run_cli):
    valid_path = trained_run / "checkpoints/best.ckpt"
    content = valid_path.read_bytes()
    checkpoint = torch.load(valid_path, weights_only=True)
    torch.save(checkpoint | {"extra": CodeExecutingPickle()}, "unsafe.ckpt")
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save(checkpoint | {"livestock_vision": {"format_version": 99}}, "future.ckpt")
    Path("half.ckpt").write_bytes(content[: len(content) // 2])
    Path("zeroed.ckpt").write_bytes(content[:2_000_000] + bytes(64) + content[2_000_064:])

    expected_causes = {
        "unsafe.ckpt": "code",
        "foreign.ckpt": "not written by",
        "future.ckpt": "format version 99",
        "half.ckpt": "truncated",
        "zeroed.ckpt": "corrupt",
    }
    for filename, cause in expected_causes.items():
        for command in (["test"], ["fit"], ["predict", dataset_directory]):
            run_cli(*command, "--ckpt_path", filename).assert_error(filename, cause)
    assert not Path("executed").exists()
