"""Wall times with the models loaded, including the overlay and the report."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from support.common import Metrics, measure_median_seconds, print_table
from support.horses import read_horse_samples

import livestock_vision as lv
from livestock_vision.media.images import ImageArray, write_jpeg

FRAME_WIDTH = 1920
FRAME_HEIGHT = 1080
ROUND_COUNT = 5


def render_frame(image: ImageArray, position: float) -> ImageArray:
    """Scale `image` to the height of a 1080p frame, at a horizontal `position` from 0 (left) to 1 (right)."""
    height, width = image.shape[:2]
    scale = FRAME_HEIGHT / height
    matrix = np.array([[scale, 0, position * (FRAME_WIDTH - scale * width)], [0, scale, 0]])
    return cv2.warpAffine(image, matrix, (FRAME_WIDTH, FRAME_HEIGHT), borderMode=cv2.BORDER_REPLICATE).astype(np.uint8)


def write_panning_video(path: Path, image: ImageArray) -> None:
    """Write 10 s at 30 fps in which `image` moves from right to left."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, (FRAME_WIDTH, FRAME_HEIGHT))
    for position in np.linspace(1, 0, 300):
        writer.write(cv2.cvtColor(render_frame(image, position), cv2.COLOR_RGB2BGR))
    writer.release()


def read_largest_horse(data_directory: Path) -> ImageArray:
    samples = [sample for sample in read_horse_samples(data_directory) if sample.stance == "good"]
    return lv.read_image(max(samples, key=lambda sample: sample.gt_mask.area).image_path)


def time_source(filename: str, write_source: Callable[[Path], None], round_count: int) -> float:
    """Return the median seconds that `measure` takes on the file that `write_source` writes."""
    with tempfile.TemporaryDirectory() as directory_name:
        path = Path(directory_name, filename)
        write_source(path)

        def measure_file() -> None:
            result = lv.measure(path, out=path.with_name("out"), overwrite=True)
            assert result.rows[filename]["status"] != "refused"

        [seconds] = measure_median_seconds([measure_file], round_count)
    print_table(["With the models loaded", "Seconds"], [[filename, seconds]])
    return seconds


def evaluate_image_speed(data_directory: Path) -> Metrics:
    frame = render_frame(read_largest_horse(data_directory), 0.5)
    return {"image_seconds": time_source("1080p.jpg", lambda path: write_jpeg(path, frame), ROUND_COUNT)}


def evaluate_video_speed(data_directory: Path) -> Metrics:
    image = read_largest_horse(data_directory)
    return {"video_seconds": time_source("1080p-10s.mp4", lambda path: write_panning_video(path, image), 1)}
