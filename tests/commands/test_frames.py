import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.datasets.dataset import Sample
from livestock_vision.datasets.similarity import find_similarity_links
from livestock_vision.datasets.synthetic import generate_pen_image
from livestock_vision.datasets.validation import validate_image
from livestock_vision.utils.files import RECORD_FILENAME
from livestock_vision.utils.locking import lock_directory
from tests.support.annotation_files import read_directory_files, write_files
from tests.support.count_outputs import find_files_containing
from tests.support.lane import LoopbackCamera

FPS = 10


def write_video(path, images):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    height, width, _ = images[0].shape
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), FPS, (width, height))
    for image in images:
        writer.write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    writer.release()


def generate_images(count, seed=0):
    rng = np.random.default_rng(seed)
    return [generate_pen_image(rng, (96, 128))[0] for _ in range(count)]


def get_frame_indices(result):
    return [int(path.stem.rpartition("_")[2]) for path in result.images]


def list_output_files(directory="out"):
    return sorted(read_directory_files(directory))


@pytest.mark.parametrize(
    ("options", "expected_indices"),
    [({}, [0, 10, 20]), ({"every": 12}, [0, 12, 24]), ({"seconds": 0.75}, [0, 8, 15, 23])],
)
def test_frames_are_sampled_at_interval(options, expected_indices):
    images = generate_images(25)
    write_video("pen.avi", images)
    result = lv.frames("pen.avi", **options)
    assert get_frame_indices(result) == expected_indices
    for path, frame_index in zip(result.images, expected_indices, strict=True):
        assert np.abs(lv.read_image(path).astype(int) - images[frame_index]).mean() < 6


def test_frame_names_group_frames_by_video():
    for seed, name in enumerate(["a/pen.avi", "b/pen.avi", "b/night/pen.avi", "b/frame1.avi", "b/frame2.avi"]):
        write_video(name, generate_images(3, seed))
    result = lv.frames(["a", "b", "a/pen.avi"], every=1)
    samples = [Sample(path.relative_to(result.folder).as_posix(), path, None) for path in result.images]
    for sample in samples:
        validate_image(sample)
    links = [link for link in find_similarity_links(samples) if link.reason == "from the same video"]
    expected_pairs = {(start, start + offset) for start in range(0, 15, 3) for offset in (1, 2)}
    assert {(link.first_index, link.second_index) for link in links} == expected_pairs


def test_symlinked_video_is_extracted_once():
    write_video("pen.avi", generate_images(2))
    Path("link.avi").symlink_to("pen.avi")
    assert lv.frames(["pen.avi", "link.avi"], "out").images == list_output_files() == [Path("out/pen_frame_000000.jpg")]


def test_skip_blurred_is_relative_to_neighboring_frames():
    images = generate_images(12)
    for frame_index in (0, 5, 6):
        images[frame_index] = cv2.blur(images[frame_index], (9, 9))
    write_video("partly_blurred.avi", images)
    result = lv.frames("partly_blurred.avi", every=1, skip_blurred=True)
    assert get_frame_indices(result) == [1, 2, 3, 4, 7, 8, 9, 10, 11]
    assert result.looked_at == 12

    write_video("defocused.avi", [images[0]] * 6)
    assert get_frame_indices(lv.frames("defocused.avi", every=1, skip_blurred=True)) == list(range(6))


def test_skip_similar_ignores_noise_and_brightness():
    [background] = generate_images(1)
    rng = np.random.default_rng(0)
    images = []
    for brightness_offset in (0, 0, 20, 0, 0):
        noise = rng.normal(brightness_offset, 4, background.shape)
        images.append((background + noise).clip(0, 255).astype(np.uint8))
    for image in images[3:]:
        cv2.ellipse(image, ((60, 50), (30, 14), 0), (10, 10, 10), cv2.FILLED)
    write_video("pen.avi", images)
    assert get_frame_indices(lv.frames("pen.avi", every=1, skip_similar=True)) == [0, 3]


def test_corrupt_video_is_reported_and_others_are_extracted(run_cli):
    write_video("clips/valid.avi", generate_images(3))
    Path("clips/invalid.mp4").write_text("not a video")
    result = run_cli("frames", "clips", "--out", "out")
    assert result.exit_code == 1
    assert "invalid.mp4 is corrupt" in result.stderr
    assert list_output_files() == [Path("out/valid_frame_000000.jpg")]


@pytest.mark.parametrize(
    ("arguments", "expected_substrings"),
    [
        (["clips/invalid.mp4"], ["invalid.mp4", "corrupt"]),
        (["missing.mp4"], ["missing.mp4", "does not exist"]),
        (["documents"], ["no videos"]),
        (["clips", "--every", 0], ["--every"]),
        (["clips", "--seconds", "nan"], ["--seconds"]),
        (["clips", "--every", 2, "--seconds", 1], ["not both"]),
    ],
)
def test_invalid_arguments_are_rejected(run_cli, arguments, expected_substrings):
    write_files(".", {"clips/invalid.mp4": "not a video", "documents/notes.txt": ""})
    run_cli("frames", *arguments).assert_error(*expected_substrings)
    assert not Path("runs").exists()


def test_overwrite_replaces_unannotated_frames_and_keeps_user_files(run_cli):
    write_video("pen.avi", generate_images(6))
    lv.frames("pen.avi", "out", every=2)
    run_cli("frames", "pen.avi", "--out", "out").assert_error("--overwrite")
    user_path = Path("out/pen_frame_000100.jpg")
    user_path.write_text("user content")
    result = lv.frames("pen.avi", "out", overwrite=True, every=3)
    assert get_frame_indices(result) == [0, 3]
    assert list_output_files() == [*result.images, user_path]


def test_overwrite_keeps_annotated_frames(run_cli):
    write_video("pen.avi", generate_images(6))
    lv.frames("pen.avi", "out", every=3)
    Path("out/pen_frame_000003.txt").write_text("0 0.5 0.5 0.2 0.2")
    annotated_files = read_directory_files("out")
    assert get_frame_indices(lv.frames("pen.avi", "out", overwrite=True, every=5)) == [0, 5]

    Path("out/pen_frame_000005.jpg").write_bytes(b"edited")
    result = run_cli("frames", "pen.avi", "--out", "out", "--overwrite", "true", "--every", "5")
    assert result.exit_code == 1
    assert "would replace" in result.stderr
    write_video("other/pen.avi", generate_images(6, seed=2))
    assert lv.frames("other/pen.avi", "out", overwrite=True).images == [Path("out/other_pen_frame_000000.jpg")]
    assert annotated_files.items() <= read_directory_files("out").items()


@pytest.mark.parametrize(
    ("output_directory", "annotation_path"),
    [
        ("data/north/night", "data/livestock-labels/photos/north/night/pen_frame_000002.jpg.json"),
        ("data/images/train", "data/labels/train/pen_frame_000002.txt"),
        ("data/north", "data/instances.json"),
    ],
)
def test_overwrite_keeps_frames_annotated_outside_directory(output_directory, annotation_path):
    write_video("pen.avi", generate_images(4))
    image_paths = lv.frames("pen.avi", output_directory, every=2).images
    write_files(".", {annotation_path: ""})
    lv.frames("pen.avi", output_directory, overwrite=True, every=3)
    assert all(path.exists() for path in image_paths)


@pytest.mark.parametrize("deleted_path", [None, f"out/{RECORD_FILENAME}", "mon/pen.avi"])
def test_overwrite_keeps_frames_of_another_video_with_same_name(deleted_path):
    # Like many recordings, both videos start with the same frame.
    black_frame = np.zeros((96, 128, 3), np.uint8)
    write_video("mon/pen.avi", [black_frame, *generate_images(5, seed=0)])
    write_video("tue/pen.avi", [black_frame, *generate_images(5, seed=1)])
    lv.frames("mon/pen.avi", "out", every=2)
    monday_files = read_directory_files("out")
    if deleted_path:
        Path(deleted_path).unlink()

    # The second run replaces the frames of the first.
    for interval in (1, 3):
        result = lv.frames("tue/pen.avi", "out", overwrite=True, every=interval)
        assert not result.failed
        assert all(path.name.startswith("tue_pen_frame_") for path in result.images)
        assert list_output_files() == sorted([*monday_files, *result.images])
    assert monday_files.items() <= read_directory_files("out").items()


@pytest.mark.parametrize("has_record", [False, True])
def test_moved_video_is_recognized_by_content(has_record):
    write_video("pen.avi", generate_images(6))
    lv.frames("pen.avi", "out", every=2)
    if not has_record:
        Path("out", RECORD_FILENAME).unlink()
    Path("pen.avi").rename("out/pen.avi")
    lv.frames("out/pen.avi", "out", overwrite=True, every=3)
    assert sorted(Path("out").glob("*.jpg")) == [Path(f"out/pen_frame_{index:06}.jpg") for index in (0, 2, 3, 4)]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_overwrite_keeps_frames_of_unreadable_video(is_deleted):
    for name in ("a.avi", "b.avi"):
        write_video(name, generate_images(2))
    image_paths = lv.frames(["a.avi", "b.avi"], "out").images
    if is_deleted:
        Path("b.avi").unlink()
    else:
        Path("b.avi").write_text("not a video")
    assert lv.frames(["a.avi", "b.avi"], "out", overwrite=True).failed
    assert list_output_files() == image_paths


def test_frames_rejects_locked_output_directory(run_cli, tmp_path):
    write_video("pen.avi", generate_images(2))
    with lock_directory(tmp_path):
        run_cli("frames", "pen.avi", "--out", tmp_path, "--overwrite", "true").assert_error("in use")


@pytest.mark.slow
def test_closed_output_pipe_does_not_change_exit_code():
    write_video("pen.avi", generate_images(2))
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-m", "livestock_vision", "frames", "pen.avi"]
    successful_run = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE)
    partly_failed_run = subprocess.run([*command, "missing.avi"], stdout=write_descriptor, stderr=write_descriptor)
    os.close(write_descriptor)
    assert successful_run.returncode == 0
    assert successful_run.stderr == b""
    assert partly_failed_run.returncode == 1


def test_overwrite_keeps_frames_of_earlier_recording_at_same_path():
    write_video("card/pen.avi", generate_images(3))
    earlier_frames = {path: path.read_bytes() for path in lv.frames("card/pen.avi", out="out", every=1).images}
    write_video("card/pen.avi", generate_images(2, seed=1))
    result = lv.frames("card/pen.avi", out="out", every=1, overwrite=True)
    assert len(result.images) == 2
    assert {path: path.read_bytes() for path in earlier_frames} == earlier_frames


@pytest.mark.slow
def test_camera_frames_are_added_and_never_replaced(run_cli):
    with closing(LoopbackCamera()) as camera:
        first = lv.frames(camera.url, out="out", seconds=0.3, duration=1)
        result = run_cli("frames", camera.url, "--out", "out", "--overwrite", "--duration", 0.5, "--skip_similar")
    assert result.exit_code == 0, result.stderr
    assert 2 <= len(first.images) <= 5 and all(path.exists() for path in first.images)
    assert len(list(Path("out").glob("camera-*_frame_*.jpg"))) == len(first.images) + 1
    assert not find_files_containing("out", "s3cret")
