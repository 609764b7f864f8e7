"""The interface between the predictor and a runtime."""

import copy
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from livestock_vision.errors import InputError
from livestock_vision.networks.stages import StageName

if TYPE_CHECKING:
    from livestock_vision.inference.backends.device_images import DeviceImageResizer
    from livestock_vision.inference.backends.device_masks import DevicePostprocessor

# These stages sample feature maps at box coordinates, which reduced precision would shift by entire pixels.
FLOAT32_STAGES = frozenset(stage for stage in StageName if stage.startswith("pool_"))


class InferenceBackend(ABC):
    """Runs a network's stages: the parts of inference that contain no threshold and no data-dependent selection.

    Attributes:
        runtime: "torch", "onnx" or "openvino".
        precision: "fp32", "bf16", "fp16" or "int8".
        max_batch_size: The most images that one stage call accepts.
        preferred_batch_size: The fastest batch size when many images are queued.
        uses_dense_stages: Whether the stages are those of `Network.get_dense_stages`.
        is_single_graph: Whether the only stage is `DETECT_INSTANCES`.
        worker_count: The number of threads that call `run_stage` concurrently.
        image_resizer: Decodes and resizes images on the backend's device. None leaves that to the host.
        postprocessor: Selects and rasterizes masks on that device. None leaves that to the host.
    """

    runtime: ClassVar[str]
    precision: str
    max_batch_size = 1
    preferred_batch_size = 1
    uses_dense_stages = False
    is_single_graph = False
    worker_count = 1
    image_resizer: "DeviceImageResizer | None" = None
    postprocessor: "DevicePostprocessor | None" = None

    @abstractmethod
    def run_stage(self, stage: StageName, *inputs: Any) -> Sequence[Any]:
        """Run one stage on NumPy arrays or other stages' outputs. The outputs stay in the runtime's memory."""

    def to_numpy(self, output: Any) -> NDArray[Any]:
        """Return a stage's output as an array in host memory."""
        return np.asarray(output)

    @contextmanager
    def configure_workers(self, worker_count: int) -> Iterator["InferenceBackend"]:
        """Yield this backend configured for `worker_count` concurrent threads.

        One image per core has a higher throughput than all cores on each image.
        """
        backend = copy.copy(self)
        backend.worker_count = worker_count
        yield backend


class ExportBackend(InferenceBackend):
    """A backend that runs exported graphs without torch.

    Args:
        graph_paths: The graph file of each stage.
        precision: The precision to run in.
    """

    graph_suffix: ClassVar[str]

    def __init__(self, graph_paths: Mapping[StageName, Path], precision: str) -> None:
        self.graph_paths = graph_paths
        self.precision = precision
        self.is_single_graph = StageName.DETECT_INSTANCES in graph_paths
        self.uses_dense_stages = graph_paths.keys() == {StageName.EXTRACT_FEATURES}

    def select_device(self, device: str) -> None:
        """Run on a device other than the CPU. Call this before the first stage."""
        raise InputError(
            f"An {self.runtime} export runs only on the CPU; got device {device}. "
            "For a GPU, pass the checkpoint or an ONNX export."
        )

    @staticmethod
    @abstractmethod
    def list_float_precisions() -> list[str]:
        """Return the floating-point precisions that the runtime supports on this CPU, fastest first."""


class LockedLRUCache:
    """An LRU cache of `function` that never computes an entry twice: concurrent callers wait for the first."""

    def __init__(self, function: Callable[..., Any], max_size: int) -> None:
        self._cached_function = lru_cache(max_size)(function)
        self._lock = threading.Lock()

    def __call__(self, *arguments: object) -> Any:
        with self._lock:
            return self._cached_function(*arguments)
