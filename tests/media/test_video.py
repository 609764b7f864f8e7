import subprocess
from pathlib import Path

import numpy as np
import pytest

from livestock_vision.media.file_types import is_video
from livestock_vision.media.images import encode_jpeg
from livestock_vision.media.video import UnreadableVideoError, VideoReader
from tests.support.environment import require_executable

pytestmark = pytest.mark.slow


def run_ffmpeg(*arguments):
    return subprocess.check_output([require_executable("ffmpeg"), "-v", "error", "-y", *map(str, arguments)])


def decode_with_ffmpeg(path, size, *options):
    pixels = run_ffmpeg(
        "-i", f"file:{path}", *options, "-vsync", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"
    )
    return np.frombuffer(pixels, np.uint8).reshape(-1, *size, 3)


def set_display_matrix(content, a, b, c, d, box_name=b"tkhd"):
    """Set the track or movie matrix of an MP4, as a phone does."""
    content = bytearray(content)
    matrix_offset = content.index(box_name) + (44 if box_name == b"tkhd" else 40)
    content[matrix_offset : matrix_offset + 20] = (np.array([a, b, 0, c, d]) << 16).astype(">i4").tobytes()
    return content


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    """An 8 s test pattern at 25 fps."""
    path = tmp_path_factory.mktemp("video") / "clip.mp4"
    run_ffmpeg("-f", "lavfi", "-i", "testsrc2=160x96:25:8", "-movflags", "faststart", path)
    return path


@pytest.mark.parametrize("is_portrait", [False, True])
def test_frames_match_ffmpeg(video_path, is_portrait):
    path = Path("돼지 %03d.MOV")
    content = video_path.read_bytes()
    path.write_bytes(set_display_matrix(content, 0, 1, -1, 0) if is_portrait else content)

    reader = VideoReader(path)
    frames = list(reader.read_frames(lambda frame_index, _: frame_index % 60 == 0))

    assert reader.size == ((160, 96) if is_portrait else (96, 160))
    assert (reader.fps, reader.frame_count, reader.count_frames()) == (25, 200, 200)
    assert [frame.frame_index for frame in frames] == [0, 60, 120, 180]
    assert [round(frame.time_s, 3) for frame in frames] == [0, 2.4, 4.8, 7.2]
    expected = decode_with_ffmpeg(path, reader.size)[::60]
    assert np.abs(np.array([frame.image for frame in frames], int) - expected).mean() < 3


@pytest.mark.parametrize(
    ("matrix", "box_name"),
    [
        *(((x, 0, 0, y), b"tkhd") for x in (1, -1) for y in (1, -1)),
        *(((0, x, y, 0), b"tkhd") for x in (1, -1) for y in (1, -1)),
        ((-1, 0, 0, 1), b"mvhd"),
    ],
    ids=str,
)
def test_every_orientation_matches_ffmpeg(video_path, matrix, box_name):
    Path("a.mp4").write_bytes(set_display_matrix(video_path.read_bytes(), *matrix, box_name))
    reader = VideoReader("a.mp4")
    image = next(reader.read_frames()).image
    assert image.shape[:2] == reader.size
    assert np.abs(image.astype(int) - decode_with_ffmpeg("a.mp4", reader.size, "-frames", 1)[0]).mean() < 3


@pytest.mark.parametrize(("codec", "fps"), [("h264", 10), ("hevc", 6), ("mpeg2video", 30)])
def test_raw_stream_has_its_stored_frame_rate(codec, fps):
    run_ffmpeg("-f", "lavfi", "-i", f"testsrc2=64x64:{fps}", "-frames", 3, "-f", codec, "recording")
    assert is_video(Path("recording"))
    timestamps = [frame.time_s for frame in VideoReader("recording").read_frames()]
    assert np.diff(timestamps) == pytest.approx([1 / fps] * 2, abs=0.001)


def test_raw_stream_without_frame_rate_warns(caplog):
    Path("a.mjpeg").write_bytes(encode_jpeg(np.zeros((16, 16, 3), np.uint8)) * 3)
    assert [frame.time_s for frame in VideoReader("a.mjpeg").read_frames()] == pytest.approx([0, 0.04, 0.08])
    assert "a.mjpeg stores no frame rate" in caplog.text


@pytest.mark.parametrize("suffix", ["mkv", "asf", "flv", "mp4", "ts"])
def test_longer_audio_is_not_truncation(video_path, suffix):
    path = Path(f"a.{suffix}")
    options = ["-movflags", "empty_moov", "-frag_duration", 10**6] if suffix == "mp4" else []
    run_ffmpeg("-i", video_path, "-f", "lavfi", "-i", "sine=d=20:r=11025", "-c:v", "copy", *options, path)
    assert VideoReader(path).count_frames() == 200
    if suffix in ("mkv", "flv"):  # FFmpeg derives the duration of the others from what remains.
        content = path.read_bytes()
        for file_size in (len(content) // 3, len(content)):
            path.write_bytes(content[: len(content) // 3].ljust(file_size, b"\0"))
            with pytest.raises(UnreadableVideoError, match="truncated"):
                VideoReader(path).count_frames()


def test_timestamps_are_correct_after_dropped_frames(video_path):
    run_ffmpeg("-i", video_path, "-vf", "select='not(between(n,10,109))'", "-vsync", "passthrough", "gaps.mkv")
    timestamps = [frame.time_s for frame in VideoReader("gaps.mkv").read_frames()]
    assert timestamps == pytest.approx([frame_index / 25 for frame_index in (*range(10), *range(110, 200))])


@pytest.mark.parametrize(("filename", "seek_options"), [("trimmed.mp4", ["-ss", 4]), ("copy.ts", []), ("raw.h264", [])])
def test_remuxed_video_is_not_reported_as_truncated(video_path, filename, seek_options):
    run_ffmpeg(*seek_options, "-i", video_path, "-c", "copy", filename)
    timestamps = [frame.time_s for frame in VideoReader(filename).read_frames()]
    assert len(timestamps) == len(decode_with_ffmpeg(filename, (96, 160)))
    assert np.diff(timestamps) == pytest.approx(0.04, abs=0.002)


@pytest.mark.parametrize(
    ("corrupt_content", "expected_reason"),
    [
        (lambda content: b"", "is not a video"),
        (lambda content: b"<html>Not found</html>", "is not a video"),
        (lambda content: content[: len(content) // 2], "corrupt or truncated after"),
        (lambda content: content[:20_000] + bytes(9_000) + content[29_000:], "corrupt or truncated after"),
    ],
    ids=["empty", "html", "truncated", "zeroed"],
)
def test_corrupt_video_raises_without_decoder_output(video_path, corrupt_content, expected_reason, capfd):
    Path("pen.mp4").write_bytes(corrupt_content(video_path.read_bytes()))
    with pytest.raises(UnreadableVideoError, match=r"pen\.mp4") as raised:
        list(VideoReader("pen.mp4").read_frames())
    assert expected_reason in raised.value.reason
    assert capfd.readouterr().err == ""
