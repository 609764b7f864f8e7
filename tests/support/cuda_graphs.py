"""A fake implementation of CUDA graphs, so that the GPU code paths run on a CPU."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


class FakeCUDAGraph(TorchDispatchMode):
    """Like a CUDA graph, replays the captured operators on the same memory without running the captured Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = operator(*args, **kwargs)
        self.calls.append((operator, args, kwargs, result))
        return result

    def replay(self):
        for operator, args, kwargs, captured_result in self.calls:
            result = operator(*args, **kwargs)
            for captured, replayed in zip(tree_leaves(captured_result), tree_leaves(result), strict=True):
                if isinstance(replayed, torch.Tensor) and replayed.data_ptr() != captured.data_ptr():
                    captured.copy_(replayed)


def prepare_device(name, monkeypatch):
    """Return the device, after installing the fake if it is the CPU."""
    if name == "cpu":
        function_names = ("graph_pool_handle", "synchronize", "get_sync_debug_mode", "set_sync_debug_mode")
        for function_name in ("Stream", "device", "stream", *function_names):
            monkeypatch.setattr(torch.cuda, function_name, lambda *_: nullcontext())
        monkeypatch.setattr(torch.cuda, "CUDAGraph", FakeCUDAGraph)
        monkeypatch.setattr(torch.cuda, "graph", lambda graph, *_, **__: graph)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: (2, 3))
        monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda *_: 1)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return torch.device(name)


def assert_no_host_transfers(graph, min_call_count=100):
    """Check calls on the meta device, where reading a value raises, and a tensor created on the CPU is identifiable."""
    assert len(graph.calls) > min_call_count
    for operator, args, _, result in graph.calls:
        if operator is torch.ops.aten.lift_fresh.default:
            assert result.dim() == 0
        elif operator is not torch.ops.aten.fill_.Tensor:
            tensors = [leaf for leaf in tree_leaves([args, result]) if torch.is_tensor(leaf)]
            assert all(tensor.is_meta for tensor in tensors), operator
