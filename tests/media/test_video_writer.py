import os
from pathlib import Path

import numpy as np
import pytest

from livestock_vision.media.video import VideoReader
from livestock_vision.media.video_writer import VideoWriter
from livestock_vision.utils.output_directory import OutputDirectory
from tests.support.file_size_limit import limit_file_size

FRAMES = np.random.default_rng(0).integers(256, size=(12, 33, 49, 3), dtype=np.uint8)


def write_video(path, frames=FRAMES, frame_interval=0.1):
    writer = VideoWriter(path, fps=10)
    for frame_index, image in enumerate(frames):
        writer.write_frame(image, frame_index * frame_interval)
    writer.close()


@pytest.mark.parametrize(
    ("frame_count", "frame_interval", "expected_count"), [(1, 0.1, 1), (12, 0.1, 12), (4, 0.3, 10), (2, 60, 101)]
)
def test_frames_are_repeated_to_match_timestamps(frame_count, frame_interval, expected_count, capfd):
    write_video(Path("100%d.webm"), FRAMES[:frame_count], frame_interval)
    reader = VideoReader("100%d.webm")
    assert reader.size == (32, 48)
    assert reader.count_frames() == expected_count
    assert capfd.readouterr().err == ""


def test_video_is_recorded():
    with OutputDirectory("out", "count") as output:
        write_video(output.create() / "overlays/pen.webm")
        assert output.list_recorded_files() == [Path("out/overlays/pen.webm")]


@pytest.mark.parametrize("available_fraction", [0.02, 0.5, 0.99, 0.9999])
def test_full_disk_raises_and_leaves_no_file(available_fraction, capfd):
    write_video(Path("complete.webm"))
    max_bytes = int(available_fraction * Path("complete.webm").stat().st_size)
    path = Path("overlays/pen.webm")
    with limit_file_size(max_bytes), pytest.raises(OSError) as raised:
        write_video(path)
    assert raised.value.filename == str(path)
    assert os.listdir("overlays") == []
    assert capfd.readouterr().err == ""


def test_truncation_is_detected_after_disk_space_is_freed():
    writer = VideoWriter(Path("pen.webm"), fps=10)
    with limit_file_size(2_000):
        # Enough data to fill the muxer's buffer, so that a write fails before `close`.
        rng = np.random.default_rng(0)
        for frame_index in range(60):
            writer.write_frame(rng.integers(256, size=(120, 160, 3), dtype=np.uint8), frame_index / 10)
    with pytest.raises(OSError, match=r"truncated.*pen\.webm"):
        writer.close()
    assert os.listdir() == []
