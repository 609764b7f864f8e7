"""The PyTorch backend."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum, auto
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from livestock_vision.checkpoints.loading import (
    SkipRandomInitialization,
    get_network_weights,
    read_checkpoint,
    require_trained,
)
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.errors import InputError
from livestock_vision.inference.backends.base import FLOAT32_STAGES, InferenceBackend
from livestock_vision.inference.backends.cuda_graphs import CUDAGraphRunner
from livestock_vision.inference.backends.device_masks import DevicePostprocessor
from livestock_vision.networks.base import Network, StageFunction
from livestock_vision.networks.hardware import has_native_bf16, resolve_device
from livestock_vision.networks.layers import fuse_batch_norms
from livestock_vision.networks.packing import prepack_weights
from livestock_vision.networks.registry import build_network
from livestock_vision.networks.stages import StageName

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
GPU_BATCH_SIZE = 8
_MIN_TENSOR_CORE_CAPABILITY = (7, 0)

# GPU calls are serialized: it bounds memory to one forward pass, and nothing may run during a graph capture.
_GPU_LOCK = threading.Lock()


class OptimizationLevel(Enum):
    """How `TorchBackend` transforms a network before it runs it."""

    NONE = auto()  # The network itself, unmodified.
    FUSED = auto()  # A frozen channels-last copy with fused batch norms. Its layers can be traced and profiled.
    PREPACKED = auto()  # The same, and on a CPU with convolutions replaced by their fastest kernels.


class TorchBackend(InferenceBackend):
    """Runs a network's stages in PyTorch, on the network's device.

    Args:
        network: The network. It is never modified.
        precision: A key of `DTYPES`.
        optimization: The transformations to apply to a copy of `network`.
    """

    runtime = "torch"
    max_batch_size = 16

    def __init__(
        self, network: Network, precision: str, optimization: OptimizationLevel = OptimizationLevel.PREPACKED
    ) -> None:
        self.precision = precision
        self.device = next(network.parameters()).device
        is_cpu = self.device.type == "cpu"
        is_fused = optimization is not OptimizationLevel.NONE
        self.preferred_batch_size = 1 if is_cpu else GPU_BATCH_SIZE
        # The sparse stages read convolution weights directly, so they are correct only after fusion.
        self.uses_dense_stages = not (is_cpu and is_fused)
        self._lock: AbstractContextManager[Any] = nullcontext() if is_cpu else _GPU_LOCK
        self._graph_runners: dict[StageName, StageFunction] = {}

        with torch.autocast(self.device.type, enabled=False):
            self.network = fuse_batch_norms(network, DTYPES[precision]) if is_fused else network
            if is_cpu and optimization is OptimizationLevel.PREPACKED:
                prepack_weights(self.network, precision)

    @classmethod
    def from_live_network(cls, network: Network, precision: str) -> Self:
        """Wrap a network in eval mode without copying it, so that the backend follows later weight updates."""
        return cls(network, precision, OptimizationLevel.NONE)

    def enable_cuda_graphs(self) -> None:
        """Run feature extraction through CUDA graphs from now on."""
        stage = StageName.EXTRACT_FEATURES
        self._graph_runners[stage] = CUDAGraphRunner(self.network.get_dense_stages()[stage], self.device)

    def enable_device_processing(self) -> None:
        """Decode, resize, suppress and rasterize on the network's device from now on."""
        # Imported lazily, because torchvision is slow to import.
        from livestock_vision.inference.backends.device_images import DeviceImageResizer

        self.image_resizer = DeviceImageResizer(self.device, self._lock)
        self.postprocessor = DevicePostprocessor(self.device, self._lock)

    @torch.inference_mode()
    def run_stage(self, stage: StageName, *inputs: Any) -> Sequence[Tensor]:
        stages = self.network.get_dense_stages() if self.uses_dense_stages else self.network.get_stages()
        stage_function = self._graph_runners.get(stage, stages[stage])
        uses_autocast = self.precision != "fp32" and stage not in FLOAT32_STAGES
        dtype = DTYPES[self.precision] if uses_autocast else None
        with self._lock, torch.autocast(self.device.type, dtype, enabled=uses_autocast, cache_enabled=False):
            tensors = [torch.as_tensor(value, device=self.device) for value in inputs]
            return stage_function(*tensors)

    def to_numpy(self, output: Tensor) -> NDArray[Any]:
        with self._lock:
            return output.cpu().numpy()

    @contextmanager
    def configure_workers(self, worker_count: int) -> Iterator[InferenceBackend]:
        thread_count = torch.get_num_threads()
        torch.set_num_threads(max(thread_count // worker_count, 1))  # New threads inherit this intra-op thread count.
        try:
            yield self
        finally:
            torch.set_num_threads(thread_count)


def parse_trainer_precision(trainer_precision: str | int) -> str:
    """Convert a Lightning precision such as "bf16-mixed" or 16 to a key of `DTYPES`."""
    name = str(trainer_precision)
    if name.startswith("bf16"):
        return "bf16"
    return "fp16" if name.startswith("16") else "fp32"


def get_fastest_precision(device: torch.device) -> str:
    """Return the fastest precision that `device` supports natively."""
    if has_native_bf16(device):
        return "bf16"
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= _MIN_TENSOR_CORE_CAPABILITY:
        return "fp16"
    return "fp32"


def load_network(path: Path) -> tuple[Network, CheckpointMetadata]:
    """Build a trained checkpoint's network with its averaged weights, on the CPU and in eval mode."""
    checkpoint, metadata = read_checkpoint(path)
    return restore_network(checkpoint, metadata, path), metadata


def restore_network(checkpoint: dict[str, Any], metadata: CheckpointMetadata, path: Path) -> Network:
    """Return the network of `load_network`, for a checkpoint that has been read from `path`."""
    require_trained(metadata, path)
    try:
        with SkipRandomInitialization():
            network = build_network(metadata)
        network.load_state_dict(get_network_weights(checkpoint))
    except (RuntimeError, KeyError, TypeError) as error:
        raise InputError(
            f"The weights in {path} do not match its architecture, {metadata.network}. "
            "Copy it again from its run directory."
        ) from error
    return network.eval()


def load_torch_backend(
    path: Path, device: str | None, precision: str | None
) -> tuple[TorchBackend, CheckpointMetadata]:
    """Load a checkpoint file for inference. None selects the default device, or its fastest precision."""
    if precision is not None and precision not in DTYPES:
        raise InputError(f"precision must be one of {', '.join(DTYPES)}; got {precision}.")
    torch_device = resolve_device(device)
    network, metadata = load_network(path)
    return create_torch_backend(network, torch_device, precision), metadata


def create_torch_backend(network: Network, device: torch.device, precision: str | None = None) -> TorchBackend:
    """Move `network` to `device`, and return its fastest backend there."""
    backend = TorchBackend(network.to(device), precision or get_fastest_precision(device))
    # Enabled here and not in the constructor, because validation builds a new backend every epoch.
    if device.type == "cuda":
        backend.enable_cuda_graphs()
        backend.enable_device_processing()
    return backend
