"""CUDA graphs: a stage's hundreds of kernel launches are captured once per input shape and replayed as one."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from livestock_vision.networks.base import StageFunction

logger = logging.getLogger(__name__)

# A capture costs several forward passes, which is not worthwhile for a shape that occurs only once or twice.
CAPTURE_AFTER_CALLS = 3
MAX_CAPTURED_SHAPES = 8

_Shapes = tuple[torch.Size, ...]


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    static_inputs: Sequence[Tensor]
    static_outputs: Sequence[Tensor]


class CUDAGraphRunner:
    """Runs a stage through CUDA graphs, and eagerly if capture fails. It is not thread-safe."""

    def __init__(self, stage_function: StageFunction, device: torch.device) -> None:
        self.stage_function = stage_function
        self.device = device
        self._stream = torch.cuda.Stream(device)
        # One pool serves all graphs, because only one runs at a time and its outputs are cloned immediately.
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._call_counts: Counter[_Shapes] = Counter()
        self._graphs: dict[_Shapes, _CapturedGraph] = {}
        self._is_capturable = True

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes in self._graphs:
            return self._replay_graph(shapes, inputs)

        outputs = self.stage_function(*inputs)
        self._call_counts[shapes] += 1
        if self._should_capture(shapes):
            try:
                self._graphs[shapes] = self._capture_graph([torch.ones_like(tensor) for tensor in inputs])
                torch.testing.assert_close(self._replay_graph(shapes, inputs)[0], outputs[0], rtol=0.01, atol=0.01)
            except (RuntimeError, AssertionError) as error:  # A timm backbone may branch on its input's values.
                reason = str(error).partition("\n")[0]
                logger.warning("Graph capture failed, so inference runs more slowly, without CUDA graphs: %s", reason)
                self._is_capturable = False
                self._graphs.clear()
        return outputs

    def _should_capture(self, shapes: _Shapes) -> bool:
        return (
            self._is_capturable
            and self._call_counts[shapes] == CAPTURE_AFTER_CALLS
            and len(self._graphs) < MAX_CAPTURED_SHAPES
        )

    def _capture_graph(self, static_inputs: Sequence[Tensor]) -> _CapturedGraph:
        torch.cuda.synchronize(self.device)
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            self.stage_function(*static_inputs)  # Warm-up: cuBLAS's per-stream initialization cannot be captured.
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, self._memory_pool, self._stream, capture_error_mode="thread_local"):
                static_outputs = self.stage_function(*static_inputs)
        return _CapturedGraph(graph, static_inputs, static_outputs)

    def _replay_graph(self, shapes: _Shapes, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        captured = self._graphs[shapes]
        for static_input, tensor in zip(captured.static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        with torch.cuda.device(self.device):
            captured.graph.replay()
        return tuple(output.clone() for output in captured.static_outputs)
