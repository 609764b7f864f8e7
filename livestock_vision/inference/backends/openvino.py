"""The OpenVINO backend."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from livestock_vision.errors import InputError
from livestock_vision.inference.backends.base import FLOAT32_STAGES, ExportBackend, LockedLRUCache
from livestock_vision.inference.backends.optional_imports import import_optional
from livestock_vision.networks.stages import StageName

# A graph compiled for a static image shape is 10% faster, but each compilation costs time and memory.
MAX_STATIC_SHAPES = 4

Shape = tuple[int, ...]


class OpenVINOBackend(ExportBackend):
    """Runs OpenVINO IR graphs, compiled on first use."""

    runtime = "openvino"
    graph_suffix = ".xml"

    def __init__(self, graph_paths: Mapping[StageName, Path], precision: str) -> None:
        super().__init__(graph_paths, precision)
        openvino = import_optional("openvino", extra="openvino")
        # OpenVINO initializes its NumPy dtype tables on first use, and deadlocks if two threads do so concurrently.
        openvino.Tensor(np.zeros(1, openvino.Type.u8.to_dtype()), shared_memory=True).data.copy()
        self._core = openvino.Core()
        # With memory-mapped weights, overwriting the export would crash a running command.
        self._core.set_property({"ENABLE_MMAP": False})
        self._models = {stage: self._read_model(path) for stage, path in graph_paths.items()}
        self._static_shapes: list[Shape] = []
        cache_size = 2 * (len(self._models) + MAX_STATIC_SHAPES)
        self._get_compiled_model = LockedLRUCache(self._compile_model, max_size=cache_size)

    @staticmethod
    def list_float_precisions() -> list[str]:
        core = import_optional("openvino", extra="openvino").Core()
        capabilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        return ["bf16", "fp32"] if "BF16" in capabilities else ["fp32"]

    def run_stage(self, stage: StageName, *inputs: Any) -> Sequence[Any]:
        static_shape = self._reserve_static_shape(inputs[0].shape) if stage == StageName.EXTRACT_FEATURES else None
        compiled_model = self._get_compiled_model(stage, self.worker_count, static_shape)
        # Each request is used once, so its outputs need no copy.
        request = compiled_model.create_infer_request()
        arrays = [np.ascontiguousarray(value) for value in inputs]
        return request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()

    def _read_model(self, path: Path) -> Any:
        try:
            return self._core.read_model(path)
        except RuntimeError as error:  # The checksums matched, so the file is from a newer OpenVINO.
            raise InputError(f"The installed openvino cannot parse {path}. Upgrade openvino.") from error

    def _reserve_static_shape(self, shape: Shape) -> Shape | None:
        """Return `shape` if it is among the first `MAX_STATIC_SHAPES` distinct image shapes, otherwise None."""
        if shape not in self._static_shapes and len(self._static_shapes) < MAX_STATIC_SHAPES:
            self._static_shapes.append(shape)
        return shape if shape in self._static_shapes else None

    def _compile_model(self, stage: StageName, worker_count: int, static_shape: Shape | None) -> Any:
        model = self._models[stage].clone()
        if static_shape:
            model.reshape(list(static_shape))
        uses_bf16 = self.precision == "bf16" and stage not in FLOAT32_STAGES
        properties = {
            "INFERENCE_PRECISION_HINT": "bf16" if uses_bf16 else "f32",
            "NUM_STREAMS": str(worker_count),
            "ENABLE_CPU_PINNING": False,
        }
        return self._core.compile_model(model, "CPU", properties)
