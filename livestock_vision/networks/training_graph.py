"""CUDA graphs of a module's forward and backward passes, which replace thousands of kernel launches with two.

Unlike `torch.cuda.make_graphed_callables`, this works after DDP has wrapped the module and with gradient accumulation.
"""

import logging
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

logger = logging.getLogger(__name__)

# The eager calls also let cuDNN and Triton select their kernels, which cannot be captured.
CAPTURE_AFTER_CALLS = 3
MAX_CAPTURE_COUNT = 16
# In bf16, two eager passes differ too, because the backward pass sums in no fixed order.
MAX_RELATIVE_ERROR = 0.05


class TrainingGraphRunner:
    """Calls a module through CUDA graphs once its input shapes repeat, and eagerly otherwise.

    Each capture is checked against an eager pass. After a failure, all calls are eager.

    Args:
        module: Takes tensors and returns a tuple of differentiable tensors. Its control flow depends only on shapes.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._modules = list(module.modules())
        self._parameters = list(module.parameters())
        self._graph: _CapturedPasses | None = None
        self._graph_key: Hashable = None
        self._latest_key: Hashable = None
        self._repeat_count = 0
        self._remaining_captures = MAX_CAPTURE_COUNT

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if not self._is_replayable():
            return self.module(*inputs)
        key = self._create_key(inputs)
        self._repeat_count = self._repeat_count + 1 if key == self._latest_key else 1
        self._latest_key = key
        if key != self._graph_key and self._repeat_count == CAPTURE_AFTER_CALLS and self._remaining_captures:
            self._capture_graph(inputs)
        if key != self._graph_key or self._graph is None:
            return self.module(*inputs)
        return _ReplayFunction.apply(self._graph, inputs, *self._graph.parameters)

    def _is_replayable(self) -> bool:
        # A replay would skip Python hooks, and overwrite the activations that a pending backward pass needs.
        has_hooks = any(
            module._forward_hooks or module._forward_pre_hooks or module._backward_hooks for module in self._modules
        )
        is_backward_pending = self._graph is not None and self._graph.is_backward_pending
        return torch.is_grad_enabled() and not has_hooks and not is_backward_pending

    def _create_key(self, inputs: Sequence[Tensor]) -> Hashable:
        """Return the state that a capture is valid for. A fine-tuning callback may unfreeze layers at any step."""
        return (
            tuple((tensor.shape, tensor.dtype) for tensor in inputs),
            tuple((parameter.data_ptr(), parameter.requires_grad) for parameter in self._parameters),
            tuple(module.training for module in self._modules),
            torch.is_autocast_enabled(inputs[0].device.type),
        )

    def _capture_graph(self, inputs: Sequence[Tensor]) -> None:
        self._graph = self._graph_key = None
        self._remaining_captures -= 1
        # The graph's memory is not available to validation or to a batch of another shape.
        free_bytes, _ = torch.cuda.mem_get_info(inputs[0].device)
        if free_bytes < torch.cuda.max_memory_allocated(inputs[0].device):
            return
        try:
            self._graph = _CapturedPasses(self.module, inputs)
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            logger.warning("Graph capture failed, so training runs more slowly, without CUDA graphs: %s", reason)
            self._remaining_captures = 0
        else:
            self._graph_key = self._latest_key


class _CapturedPasses:
    """The two graphs for one set of input shapes. Capturing changes no buffer and no random state."""

    def __init__(self, module: nn.Module, inputs: Sequence[Tensor]) -> None:
        self.is_backward_pending = False
        self._module = module
        self._device = inputs[0].device
        parameters = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
        self.parameters = list(parameters.values())
        # DDP binds the parameters' own autograd nodes to the default stream, which cannot be captured.
        self._aliases = {name: parameter.detach().requires_grad_() for name, parameter in parameters.items()}
        self._forward_graph = torch.cuda.CUDAGraph()
        self._backward_graph = torch.cuda.CUDAGraph()

        stream = torch.cuda.Stream(self._device)
        torch.cuda.synchronize(self._device)
        with self._restore_state(), torch.cuda.stream(stream), _forbid_synchronization():
            outputs = self._run_forward(inputs)
            output_gradients = [torch.rand_like(output) for output in outputs]
            expected_gradients = self._run_backward(outputs, output_gradients)
            expected_outputs = [output.detach() for output in outputs]
        torch.cuda.synchronize(self._device)

        self._inputs = [torch.zeros_like(tensor) for tensor in inputs]
        self._output_gradients = [torch.zeros_like(gradient) for gradient in output_gradients]
        pool = torch.cuda.graph_pool_handle()
        # With "thread_local", the DataLoader and NCCL may call CUDA from their threads during the capture.
        capture = partial(torch.cuda.graph, pool=pool, stream=stream, capture_error_mode="thread_local")
        with self._restore_state():
            with capture(self._forward_graph):
                outputs = self._run_forward(self._inputs)
            with capture(self._backward_graph):
                self._gradients = self._run_backward(outputs, self._output_gradients)
        self._outputs = [output.detach() for output in outputs]

        with self._restore_state():
            _require_close(self.replay_forward(inputs), expected_outputs, "outputs")
            _require_close(self.replay_backward(output_gradients), expected_gradients, "gradients")

    @torch.no_grad()
    def replay_forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        self.is_backward_pending = True
        return _replay_graph(self._forward_graph, self._inputs, inputs, self._outputs)

    @torch.no_grad()
    def replay_backward(self, output_gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if not self.is_backward_pending:
            raise RuntimeError("A CUDA graph supports one backward pass per forward pass.")
        self.is_backward_pending = False
        return _replay_graph(self._backward_graph, self._output_gradients, output_gradients, self._gradients)

    def _run_forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        # A cached cast of a weight would be missing from the graph.
        device_type = self._device.type
        dtype, is_enabled = torch.get_autocast_dtype(device_type), torch.is_autocast_enabled(device_type)
        with torch.autocast(device_type, dtype, is_enabled, cache_enabled=False):
            return torch.func.functional_call(self._module, self._aliases, tuple(inputs))

    def _run_backward(self, outputs: Sequence[Tensor], output_gradients: Sequence[Tensor]) -> list[Tensor]:
        """Return each parameter's gradient in its memory layout, so that autograd stores it without a copy."""
        aliases = list(self._aliases.values())
        with torch.autocast(self._device.type, enabled=False):
            gradients = torch.autograd.grad(outputs, aliases, output_gradients)
        return [torch.empty_like(alias).copy_(gradient) for alias, gradient in zip(aliases, gradients, strict=True)]

    @contextmanager
    def _restore_state(self) -> Iterator[None]:
        buffers = [(buffer, buffer.clone()) for buffer in self._module.buffers()]
        torch.cuda.synchronize(self._device)
        try:
            with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
                yield
        finally:
            torch.cuda.synchronize(self._device)
            for buffer, value in buffers:
                buffer.copy_(value)


class _ReplayFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: _CapturedPasses, inputs: Sequence[Tensor], *parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.graph = graph
        return graph.replay_forward(inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.graph.replay_backward(output_gradients)


def _replay_graph(
    graph: torch.cuda.CUDAGraph, static_inputs: list[Tensor], inputs: Sequence[Tensor], static_outputs: list[Tensor]
) -> tuple[Tensor, ...]:
    """Return copies of the outputs, because the next replay overwrites them."""
    for static_input, tensor in zip(static_inputs, inputs, strict=True):
        static_input.copy_(tensor)
    graph.replay()
    return tuple(torch._foreach_mul(static_outputs, 1))


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Raise on an operation that cannot be captured. A failed capture would leave CUDA's generator unusable."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


def _require_close(actual: Sequence[Tensor], expected: Sequence[Tensor], name: str) -> None:
    error = torch.nn.utils.get_total_norm(torch._foreach_sub(list(actual), list(expected)))
    if not error <= MAX_RELATIVE_ERROR * torch.nn.utils.get_total_norm(expected):
        raise RuntimeError(f"the graph's {name} differ from those of an eager pass")
