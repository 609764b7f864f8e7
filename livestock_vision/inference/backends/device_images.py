"""JPEG decoding and downsampling on the network's device."""

import warnings
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torchvision
from torch import Tensor

from livestock_vision.inference.backends.runtime_check import RuntimeCheck
from livestock_vision.media.images import ImageArray, select_reduction_factor
from livestock_vision.media.jpeg_headers import BaselineJPEG, apply_orientation, read_baseline_jpeg
from livestock_vision.media.resize import ResizedImage, compute_resized_size, resize_image

warnings.filterwarnings("ignore", "The image decoding and encoding capabilities of TorchVision", DeprecationWarning)
# A frame is only read.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)

MAX_DEVICE_PIXELS = 2**24  # bounds a batch's memory
MAX_MEAN_PIXEL_ERROR = 2.0  # Decoders round differently, and upsample chroma differently.


class _Job(NamedTuple):
    source: Path | ImageArray
    jpeg: BaselineJPEG | None
    size: tuple[int, int]  # height and width, before the EXIF orientation is applied

    @property
    def kind(self) -> Hashable:
        return self.jpeg and self.jpeg.color_format


class DeviceImageResizer:
    """Replaces `resize_image` for large frames and baseline JPEGs. The host reads, or rejects, any other image."""

    def __init__(self, device: torch.device, lock: AbstractContextManager[Any]) -> None:
        self._device = device
        self._lock = lock
        self._check = RuntimeCheck("Decoding and resizing")

    def __call__(self, sources: Sequence[Path | ImageArray], longest_side: int) -> list[ResizedImage | None]:
        """Return each file's or (H, W, 3) array's resized image, or None where it is left to the host."""
        images: list[ResizedImage | None] = [None] * len(sources)
        jobs = {index: job for index, source in enumerate(sources) if (job := self._create_job(source, longest_side))}
        try:
            resized_pixels = self._run_on_device(list(jobs.values()), longest_side) if jobs else []
        except (RuntimeError, AttributeError) as error:  # torchvision has announced the removal of `decode_jpeg`
            for job in jobs.values():
                self._check.disable(job.kind, error)
            return images
        for (index, job), pixels in zip(jobs.items(), resized_pixels, strict=True):
            image = ResizedImage(*apply_orientation(pixels, job.size, job.jpeg.orientation if job.jpeg else 1))
            if self._check.verify_once(job.kind, partial(_matches_host, image, job.source, longest_side)):
                images[index] = image
        return images

    def _create_job(self, source: Path | ImageArray, longest_side: int) -> _Job | None:
        if not isinstance(source, Path):
            job = _Job(np.ascontiguousarray(source), None, (source.shape[0], source.shape[1]))
        elif jpeg := read_baseline_jpeg(source):
            job = _Job(source, jpeg, jpeg.size)
        else:
            return None
        is_in_range = max(job.size) > longest_side and job.size[0] * job.size[1] <= MAX_DEVICE_PIXELS
        return job if is_in_range and self._check.is_enabled(job.kind) else None

    @torch.inference_mode()
    def _run_on_device(self, jobs: Sequence[_Job], longest_side: int) -> list[ImageArray]:
        contents = [torch.frombuffer(job.jpeg.content, dtype=torch.uint8) for job in jobs if job.jpeg]
        results = []
        with self._lock, torch.autocast(self._device.type, enabled=False):
            decoded_images = iter(self._decode_jpegs(contents) if contents else [])
            for job in jobs:
                if job.jpeg:
                    pixels, factor = next(decoded_images), select_reduction_factor(*job.size, longest_side)
                else:
                    pixels, factor = torch.as_tensor(job.source, device=self._device).permute(2, 0, 1), 1
                results.append(downsample_image(pixels, compute_resized_size(job.size, longest_side), factor))
            return [result.cpu().numpy() for result in results]

    def _decode_jpegs(self, contents: list[Tensor]) -> list[Tensor]:
        # nvJPEG ignores stream order, so it would overwrite freed memory that queued kernels still read.
        torch.cuda.synchronize(self._device)
        images = torchvision.io.decode_jpeg(contents, "RGB", self._device)
        torch.cuda.synchronize(self._device)
        return images


def downsample_image(pixels: Tensor, size: tuple[int, int], reduction_factor: int) -> Tensor:
    """Downsample (3, H, W) uint8 pixels to (h, w, 3) by area, after a reduction like that of Pillow's decoder."""
    row_weights, column_weights = (
        _compute_area_weights(input_length, length, reduction_factor, pixels.device)
        for input_length, length in zip(pixels.shape[1:], size, strict=True)
    )
    resized = row_weights @ (pixels.to(torch.float32, memory_format=torch.contiguous_format) @ column_weights.T)
    return resized.round_().permute(1, 2, 0).to(torch.uint8, memory_format=torch.contiguous_format)


@lru_cache(maxsize=16)
def _compute_area_weights(input_length: int, length: int, reduction_factor: int, device: torch.device) -> Tensor:
    """Return the (length, input_length) fraction of each output pixel that each input pixel contributes."""
    ratio = input_length / reduction_factor / length
    starts = torch.arange(length, device=device)[:, None] * ratio
    positions = torch.arange(input_length, device=device) // reduction_factor
    overlaps = (starts + ratio).minimum(positions + 1) - starts.maximum(positions)
    return overlaps.clamp(min=0) / (ratio * reduction_factor)


def _matches_host(actual: ResizedImage, source: Path | ImageArray, longest_side: int) -> bool:
    expected = resize_image(source, longest_side)
    if actual.original_size != expected.original_size:
        return False
    return bool(np.abs(actual.pixels.astype(np.int16) - expected.pixels).mean() <= MAX_MEAN_PIXEL_ERROR)
