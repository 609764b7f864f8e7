"""Benchmark the labeling page: its latency in headless Chromium, and the number of clicks per instance.

--data is an annotated dataset of 1080p images, or the parent directory of `pig-overhead`. Requires Chromium on the PATH
and the `dev` extra. A latency is measured from the input event's timestamp to the frame after the result is rendered.
"""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median

from playwright.sync_api import Browser, sync_playwright
from support.common import print_report
from support.labeling_page import LabelingTab, LabelServerProcess

from livestock_vision.datasets.dataset import Sample
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.datasets.store import Annotation, AnnotationRecord, AnnotationStore, RecordState
from livestock_vision.datasets.validation import read_dataset
from livestock_vision.labeling.embedding_cache import EmbeddingCache
from livestock_vision.labeling.image_routes import PREFETCH_IMAGE_COUNT
from livestock_vision.pretrained.prompts import Click, find_innermost_point, predict_prompt_masks
from livestock_vision.pretrained.sam import ImageEmbedding, Sam
from livestock_vision.structures.masks import Mask, compute_mask_iou
from livestock_vision.utils.progress import show_progress

TARGET_IOU = 0.85
MAX_CLICKS = 20
ROUND_COUNT = 24
RELOAD_COUNT = 9
DATASET_SIZES = (50, 5000)
MAX_DISTINCT_IMAGES = 10
THINK_TIME_SECONDS = 0.25

# `waitForRender` resolves to the time at which a state that matches the selector has been rendered.
TIMING_SCRIPT = """
window.waitForRender = (selector) => new Promise((resolve) => {
    const pollSelector = () => document.querySelector(selector)
        ? setTimeout(() => resolve(performance.now()))
        : requestAnimationFrame(pollSelector);
    requestAnimationFrame(pollSelector);
});
window.measureNextEvent = (eventType, selector) => {
    const nextEvent = new Promise((resolve) => addEventListener(eventType, resolve, { once: true }));
    window.latencyMs = nextEvent.then(async ({ timeStamp }) => (await waitForRender(selector)) - timeStamp);
};
null;
"""
IDLE_SELECTOR = "#viewport[aria-busy=false]"
EMBEDDING_READY_SELECTOR = f"{IDLE_SELECTOR} #embedding-status[hidden]"
SAVED_SELECTOR = f"body:has({IDLE_SELECTOR}) #save-status.saved"


def select_next_click(gt_mask: Mask, pred_mask: Mask) -> Click:
    """Return the innermost point of the larger error region, as in the standard interactive segmentation protocol."""
    candidates = []
    for error_mask, is_positive in ((gt_mask.subtract(pred_mask), True), (pred_mask.subtract(gt_mask), False)):
        if error_mask.area:
            (x, y), boundary_distance = find_innermost_point(error_mask)
            candidates.append((boundary_distance, Click(x, y, is_positive)))
    _, click = max(candidates, key=lambda candidate: candidate[0])
    return click


def count_required_clicks(sam: Sam, embedding: ImageEmbedding, gt_mask: Mask) -> int:
    """Return the number of simulated clicks that reach `TARGET_IOU`, up to `MAX_CLICKS`."""
    clicks: list[Click] = []
    pred_mask = Mask.empty(*embedding.image_size)
    while compute_mask_iou([pred_mask], [gt_mask], [False])[0, 0] < TARGET_IOU and len(clicks) < MAX_CLICKS:
        clicks.append(select_next_click(gt_mask, pred_mask))
        candidate_masks = predict_prompt_masks(sam, embedding, clicks, mask=pred_mask if pred_mask.area else None)
        if candidate_masks:
            pred_mask = candidate_masks[0]
    return len(clicks)


def measure_click_counts(samples: list[Sample]) -> dict[str, float]:
    sam = Sam()
    cache = EmbeddingCache(sam, max_bytes=2e9)
    click_counts = []
    for sample in show_progress(samples, "Simulating clicks"):
        key = cache.compute_key(sample.path)
        embedding = cache.load_embedding(key)
        if embedding is None:
            embedding = sam.embed_image(sample.read_image())
            cache.save_embedding(key, embedding)
        click_counts += [count_required_clicks(sam, embedding, mask) for mask in sample.instances.masks]
    return {
        "clicks_to_iou_85": mean(click_counts),
        "fraction_in_one_click": click_counts.count(1) / len(click_counts),
        "fraction_at_20_clicks": click_counts.count(MAX_CLICKS) / len(click_counts),
        "instance_count": len(click_counts),
    }


def write_dataset(directory: Path, image_count: int, samples: list[Sample]) -> None:
    """Write `image_count` hard links to copies of `samples`, each with an unfinished record of its masks."""
    directory.mkdir()
    store = AnnotationStore(FileIndex(directory))
    for image_index in show_progress(range(image_count), "Writing records"):
        sample_index = image_index % len(samples)
        sample = samples[sample_index]
        path = directory / f"{image_index}{sample.path.suffix}"
        if image_index == sample_index:
            shutil.copyfile(sample.path, path)
        else:
            path.hardlink_to(path.with_stem(str(sample_index)))
        annotations = [Annotation("pig", mask) for mask in sample.instances.masks]
        record = AnnotationRecord(sample.instances.size, RecordState.STARTED, annotations)
        store.write_record(path.name, path, record, revision="")


def measure_event_ms(tab: LabelingTab, event_type: str, selector: str, send_input: Callable[[], None]) -> float:
    """Return the latency from the `event_type` event that `send_input` causes until `selector` is rendered."""
    tab.page.evaluate("([eventType, selector]) => measureNextEvent(eventType, selector)", [event_type, selector])
    time.sleep(THINK_TIME_SECONDS)
    send_input()
    return float(tab.page.evaluate("window.latencyMs"))


def measure_key_ms(tab: LabelingTab, key: str, selector: str) -> float:
    return measure_event_ms(tab, "keydown", selector, lambda: tab.page.keyboard.press(key))


def measure_click_ms(tab: LabelingTab, mask: Mask) -> float:
    tab.press_keys("Space")
    image_point, _ = find_innermost_point(mask)
    screen_point = tab.to_screen_point(*image_point)
    tab.click_point(*image_point)  # A click on an existing mask only selects it.
    tab.press_keys("Delete")
    initial_count = int(tab.get_text("instance-count"))
    latency_ms = measure_event_ms(tab, "pointerup", IDLE_SELECTOR, lambda: tab.page.mouse.click(*screen_point))
    assert int(tab.get_text("instance-count")) == initial_count + 1
    tab.press_keys("Control+z", "Control+z")
    return latency_ms


def measure_save_ms(tab: LabelingTab) -> float:
    tab.press_keys("ArrowDown")
    latency_ms = measure_key_ms(tab, "Delete", SAVED_SELECTOR)
    tab.press_keys("Control+z")
    return latency_ms


def measure_next_image_ms(tab: LabelingTab) -> float:
    tab.page.wait_for_timeout(500)  # The page ignores a second Enter within 400 ms.
    return measure_key_ms(tab, "Enter", EMBEDDING_READY_SELECTOR)


def measure_reload_ms(tab: LabelingTab) -> float:
    tab.page.reload()
    tab.page.evaluate(TIMING_SCRIPT)
    return float(tab.page.evaluate("(selector) => waitForRender(selector)", EMBEDDING_READY_SELECTOR))


def measure_latencies(browser: Browser, directory: Path, image_count: int, samples: list[Sample]) -> dict[str, float]:
    write_dataset(directory, image_count, samples)
    os.environ["LIVESTOCK_CACHE"] = str(directory / ".cache")

    def is_prefetching() -> bool:
        return len(list(directory.glob(".cache/embeddings/[!.]*"))) <= PREFETCH_IMAGE_COUNT

    instances = samples[0].instances
    target_masks = [instances.masks[index % len(instances)] for index in range(ROUND_COUNT)]
    next_image_count = ROUND_COUNT // 2
    start_time = time.perf_counter()
    with LabelServerProcess(directory) as server:
        startup_seconds = time.perf_counter() - start_time
        tab = LabelingTab(browser, server.url, instances.size)
        tab.page.wait_for_selector(EMBEDDING_READY_SELECTOR, state="attached")
        first_embedding_seconds = time.perf_counter() - start_time - startup_seconds
        tab.page.evaluate(TIMING_SCRIPT)

        busy_clicks_ms = [measure_click_ms(tab, mask) for mask in target_masks]
        assert is_prefetching(), "prefetching finished before the clicks that should overlap it"
        while is_prefetching():
            time.sleep(0.2)
        idle_clicks_ms = [measure_click_ms(tab, mask) for mask in target_masks]
        saves_ms = [measure_save_ms(tab) for _ in range(ROUND_COUNT)]
        reloads_ms = [measure_reload_ms(tab) for _ in range(RELOAD_COUNT)]
        next_images_ms = [measure_next_image_ms(tab) for _ in range(next_image_count)]
        assert tab.get_text("progress-text") == f"{next_image_count} of {image_count} done"
        tab.page.close()
    return {
        "click_ms": median(idle_clicks_ms),
        "click_while_embedding_ms": median(busy_clicks_ms),
        "slowest_click_ms": max(idle_clicks_ms + busy_clicks_ms),
        "next_image_ms": median(next_images_ms),
        "save_ms": median(saves_ms),
        "page_load_ms": median(reloads_ms),
        "start_s": startup_seconds,
        "first_embedding_s": first_embedding_seconds,
    }


def measure_latencies_by_size(samples: list[Sample]) -> list[dict[str, float]]:
    """Return the latencies for each of `DATASET_SIZES`."""
    same_size_samples = [sample for sample in samples if sample.instances.size == samples[0].instances.size]
    source_samples = same_size_samples[:MAX_DISTINCT_IMAGES]
    with tempfile.TemporaryDirectory() as temporary_directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        return [
            measure_latencies(browser, Path(temporary_directory, str(image_count)), image_count, source_samples)
            for image_count in DATASET_SIZES
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=["times", "clicks"])
    arguments = parser.parse_args()
    samples = read_dataset(next(arguments.data.glob("pig-overhead"), arguments.data)).samples

    click_metrics = {} if arguments.only == "times" else measure_click_counts(samples)
    small_latencies: dict[str, float] = {}
    large_latencies: dict[str, float] = {}
    if arguments.only != "clicks":
        small_latencies, large_latencies = measure_latencies_by_size(samples)

    rows: list[tuple[object, ...]] = [(key, small_latencies[key], large_latencies[key]) for key in small_latencies]
    rows += [(key, value, "") for key, value in click_metrics.items()]
    suffixed_latencies = {f"{key}_at_{DATASET_SIZES[1]}": value for key, value in large_latencies.items()}
    result = {**small_latencies, **suffixed_latencies, **click_metrics, "size": samples[0].instances.size}
    print_report(["", *(f"{image_count} images" for image_count in DATASET_SIZES)], rows, result)


if __name__ == "__main__":
    main()
