"""The ONNX Runtime backend."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from livestock_vision.errors import InputError
from livestock_vision.inference.backends.base import ExportBackend, LockedLRUCache
from livestock_vision.inference.backends.optional_imports import import_optional
from livestock_vision.networks.stages import StageName
from livestock_vision.utils.progress import count_usable_cores

_LOG_SEVERITY_ERROR = 3
_CPU_PROVIDER = "CPUExecutionProvider"
_CUDA_PROVIDER = "CUDAExecutionProvider"
# ONNX Runtime raises the same exception type for an unsupported graph as for a failed allocation.
_UNSUPPORTED_GRAPH_MARKERS = ("IR version", "opset", "INVALID_GRAPH", "NOT_IMPLEMENTED")


class ONNXBackend(ExportBackend):
    """Runs ONNX graphs, with one session per stage and worker count, created on first use."""

    runtime = "onnx"
    graph_suffix = ".onnx"

    def __init__(self, graph_paths: Mapping[StageName, Path], precision: str) -> None:
        super().__init__(graph_paths, precision)
        self._onnxruntime = import_optional("onnxruntime", extra="onnx")
        self._graphs = {stage: path.read_bytes() for stage, path in graph_paths.items()}
        self._gpu_index: int | None = None
        self._get_session = LockedLRUCache(self._create_session, max_size=2 * len(self._graphs))

    @staticmethod
    def list_float_precisions() -> list[str]:
        return ["fp32"]

    def select_device(self, device: str) -> None:
        match = re.fullmatch(r"cuda(?::(\d+))?", device)
        if match is None:
            raise InputError(f"An ONNX export runs on the device cpu, cuda or cuda:INDEX; got {device}.")
        if _CUDA_PROVIDER not in self._onnxruntime.get_available_providers():
            raise InputError(f"The device {device} requires the package onnxruntime-gpu, in place of onnxruntime.")
        self._gpu_index = int(match[1] or 0)

    def run_stage(self, stage: StageName, *inputs: Any) -> Sequence[Any]:
        session = self._get_session(stage, self.worker_count)
        input_names = [graph_input.name for graph_input in session.get_inputs()]
        return session.run(None, dict(zip(input_names, inputs, strict=True)))

    def _create_session(self, stage: StageName, worker_count: int) -> Any:
        options = self._onnxruntime.SessionOptions()
        idle_core_count = max(count_usable_cores() - worker_count, 0)
        options.intra_op_num_threads = idle_core_count + 1  # The count includes the calling thread.
        options.add_session_config_entry("session.force_spinning_stop", "1")  # The next stage needs the cores.
        options.log_severity_level = _LOG_SEVERITY_ERROR
        gpu_providers = [] if self._gpu_index is None else [(_CUDA_PROVIDER, {"device_id": self._gpu_index})]
        try:
            session = self._onnxruntime.InferenceSession(self._graphs[stage], options, [*gpu_providers, _CPU_PROVIDER])
        except Exception as error:  # ONNX Runtime's exceptions have no other common base class.
            if not any(marker in str(error) for marker in _UNSUPPORTED_GRAPH_MARKERS):
                raise
            raise InputError(
                f"onnxruntime {self._onnxruntime.__version__} does not support the IR version or operators of "
                f"{self.graph_paths[stage]}. Upgrade onnxruntime."
            ) from error
        if gpu_providers and _CUDA_PROVIDER not in session.get_providers():  # it falls back to the CPU
            raise InputError(f"onnxruntime cannot use the device cuda:{self._gpu_index}. Check CUDA and cuDNN.")
        return session
