"""Count stability and throughput on the pen clips, and a soak test on a loopback RTSP stream.

`--data` contains `clips` and `pig-pens`. The soak test requires `ffmpeg` and `mediamtx` on the PATH.
"""

import argparse
import csv
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from numpy.typing import NDArray
from support.cached_runs import export_cached_run, train_pig_run
from support.common import print_report, print_table
from support.lanes import LANE_ZONES, extract_sprites, write_lane_video
from support.loopback import PASSWORD, RtspServer, read_resident_megabytes, start_livestock

import livestock_vision as lv
from livestock_vision.inference.predictor import Predictor
from livestock_vision.media.video import VideoReader

NEAR_PEN = [[0, 220], [704, 220], [704, 576], [0, 576]]
FULL_FRAME_PEN = [[0, 0], [704, 0], [704, 576], [0, 576]]
CLIPS = {"pen-day": (7, NEAR_PEN), "pen-night": (8, FULL_FRAME_PEN)}  # name -> reference count, pen
STEP_TIME_SECONDS = 5
TIMED_ROUND_COUNT = 3
OUTAGE_SECONDS = 15


def write_zones(directory: Path, **zones: Any) -> Path:
    path = directory / "zones.yaml"
    path.write_text(yaml.safe_dump(zones))
    return path


def count_pen(video_path: Path, predictor: Predictor, pen: list[list[int]], directory: Path) -> NDArray[np.float64]:
    """Return a (3, frames) array of timestamps, smoothed counts and raw counts."""
    zones_path = write_zones(directory, pens={"pen": pen})
    records = lv.count(video_path, predictor, directory / "out", overwrite=True, overlays=False, zones=zones_path)
    rows = [(record.time_s, record.counts["pen"]["pig"], record.raw_counts["pen"]["pig"]) for record in records]
    return np.array(rows).T


def write_step_video(source_path: Path, output_path: Path) -> None:
    """Copy a clip with a step change: from `STEP_TIME_SECONDS`, its right half is filled with the floor's color."""
    writer = cv2.VideoWriter(str(output_path), cv2.VideoWriter.fourcc(*"MJPG"), 25, (704, 576))
    for _, time_s, image, _ in VideoReader(source_path).read_frames():
        if time_s >= STEP_TIME_SECONDS:
            image[:, 352:] = np.median(image[400:], axis=(0, 1))
        writer.write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    writer.release()


def measure_step_response(times: NDArray[np.float64], counts: NDArray[np.float64]) -> tuple[float, float]:
    """Return the seconds from the step until the count first falls, and until it has fallen two thirds of the way."""
    is_after_step = times >= STEP_TIME_SECONDS
    initial_count = counts[~is_after_step][-1]
    final_count = counts[-1]
    has_responded = counts < initial_count
    has_settled = np.abs(counts - final_count) <= (initial_count - final_count) / 3
    response_s = float(times[is_after_step & has_responded][0]) - STEP_TIME_SECONDS
    settling_s = float(times[is_after_step & has_settled][0]) - STEP_TIME_SECONDS
    return response_s, settling_s


def compute_change_percentage(counts: NDArray[np.float64]) -> float:
    return 100 * float(np.mean(np.diff(counts) != 0))


def measure_stability(clip_directory: Path, predictor: Predictor, directory: Path) -> dict[str, Any]:
    rows: list[dict[str, Any]] = []
    for name, (reference_count, pen) in CLIPS.items():
        clip_path = clip_directory / f"{name}.mp4"
        _, counts, raw_counts = count_pen(clip_path, predictor, pen, directory)
        write_step_video(clip_path, directory / "step.avi")
        times, step_counts, _ = count_pen(directory / "step.avi", predictor, pen, directory)
        response_s, settling_s = measure_step_response(times, step_counts)
        rows.append(
            {
                "Clip": name,
                "Reference": reference_count,
                "Smoothed": f"{counts.min():.0f} to {counts.max():.0f}",
                "Within 1, %": 100 * float(np.mean(np.abs(counts - reference_count) <= 1)),
                "Changes, %": compute_change_percentage(counts),
                "Raw changes, %": compute_change_percentage(raw_counts),
                "Response, s": response_s,
                "Settling, s": settling_s,
            }
        )
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    return {
        "within_1": min(row["Within 1, %"] for row in rows),
        "changes": max(row["Changes, %"] for row in rows),
        "response_s": max(row["Response, s"] for row in rows),
        "settling_s": max(row["Settling, s"] for row in rows),
    }


def measure_throughput(clip_directory: Path, predictor: Predictor, directory: Path) -> dict[str, Any]:
    video_paths = [clip_directory / f"{name}.mp4" for name in CLIPS]
    gate = {"line": [[352, 0], [352, 576]], "inside": [600, 300]}
    zones_path = write_zones(directory, pens={"near": NEAR_PEN}, gates={"gate": gate})
    workloads: dict[str, dict[str, Any]] = {
        "Counts": {"overlays": False},
        "With a pen and a gate": {"overlays": False, "zones": zones_path},
        "With the overlay video": {"zones": zones_path},
    }

    def measure_count_seconds(options: dict[str, Any]) -> float:
        """Return the time until the last frame. The report is excluded, since its cost is constant."""
        start_time = time.perf_counter()
        for _ in lv.count(video_paths, predictor, directory / "out", overwrite=True, lazy=True, **options):
            last_frame_time = time.perf_counter()
        return last_frame_time - start_time

    # Workloads are interleaved, so that noise affects all equally. The first round is a warm-up.
    rounds = [[measure_count_seconds(options) for options in workloads.values()] for _ in range(TIMED_ROUND_COUNT + 1)]
    frame_count = sum(VideoReader(path).count_frames() for path in video_paths)
    frame_rates = (frame_count / np.median(rounds[1:], axis=0)).tolist()
    print_table(["Workload", "Frames per second"], list(zip(workloads, frame_rates, strict=True)))
    plain_fps, zones_fps, overlay_fps = frame_rates
    return {"fps": zones_fps, "zones_overhead": plain_fps / zones_fps - 1, "overlay_fps": overlay_fps}


def run_soak_test(
    data_directory: Path, ckpt_path: Path, directory: Path, minutes: float, frame_stride: int
) -> dict[str, Any]:
    """Interrupt the stream and kill the counter; then restart it, interrupt the stream again, and run for `minutes`."""
    lane_path = directory / "lane.mp4"
    log_path = directory / "log"
    output_directory = directory / "live"
    write_lane_video(lane_path, extract_sprites(data_directory / "pig-pens", "val"), crossing_count=60, seed=0)

    with ExitStack() as cleanup:
        server = RtspServer(directory, cleanup)
        url = server.add_stream("lane", lane_path)
        arguments = ["count", url, "--ckpt_path", ckpt_path, "--out", output_directory, "--every", frame_stride]
        arguments += ["--zones", write_zones(directory, **LANE_ZONES)]

        def interrupt_stream() -> None:
            server.stop_stream("lane")
            time.sleep(OUTAGE_SECONDS)
            server.start_stream("lane")
            time.sleep(15)

        counter = start_livestock(arguments, cleanup, log_path, wait_seconds=20)
        interrupt_stream()
        counter.kill()
        counter.wait()
        counter = start_livestock(arguments, cleanup, log_path, wait_seconds=30)
        interrupt_stream()
        resident_megabytes = []
        for _ in range(round(minutes)):
            resident_megabytes.append(read_resident_megabytes(counter))
            time.sleep(60)
        counter.send_signal(signal.SIGTERM)
        exit_status = counter.wait(60)

    written_paths = [log_path, *output_directory.rglob("*.*")]
    return {
        "exit_status": exit_status,
        **summarize_count_output(output_directory),
        "password_leaked": any(PASSWORD.encode() in path.read_bytes() for path in written_paths),
        "resident_megabytes": resident_megabytes,
    }


def summarize_count_output(output_directory: Path) -> dict[str, Any]:
    def read_rows(filename: str) -> list[dict[str, str]]:
        return list(csv.DictReader((output_directory / filename).read_text().splitlines()))

    count_rows = read_rows("counts.csv")
    crossing_rows = read_rows("crossings.csv")
    [totals] = read_rows("gates.csv")
    direction_counts = Counter(row["direction"] for row in crossing_rows)
    return {
        "statuses": Counter(row["status"] for row in count_rows),
        "dropped": sum(int(row["dropped"]) for row in count_rows),
        "crossings": len(crossing_rows),
        "totals_match_rows": all(int(totals[direction]) == direction_counts[direction] for direction in ("in", "out")),
        "stills": len({row["still"] for row in crossing_rows if (output_directory / row["still"]).exists()}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=["pens", "speed", "stream"], default=["pens", "speed"])
    parser.add_argument("--minutes", type=float, default=30, help="the duration of the soak test")
    parser.add_argument("--every", type=int, default=1, help="the frame stride of the soak test")
    parser.add_argument("--ckpt_path", type=Path, help="by default a cached export of edge.yaml")
    arguments = parser.parse_args()
    ckpt_path = arguments.ckpt_path
    if ckpt_path is None:
        run_directory, _ = train_pig_run("edge.yaml", arguments.data / "pig-pens")
        ckpt_path = export_cached_run(run_directory)
    predictor = lv.load(ckpt_path)
    result: dict[str, Any] = {"model": predictor.metadata.describe_model(), "precision": predictor.backend.precision}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        if "pens" in arguments.parts:
            result |= measure_stability(arguments.data / "clips", predictor, directory)
        if "speed" in arguments.parts:
            result |= measure_throughput(arguments.data / "clips", predictor, directory)
        if "stream" in arguments.parts:
            result |= run_soak_test(arguments.data, ckpt_path, directory, arguments.minutes, arguments.every)
    print_report(["Metric", "Value"], list(result.items()), result)


if __name__ == "__main__":
    main()
