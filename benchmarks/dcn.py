"""Compare the DCNv3 operator with the usual `grid_sample` implementation, at ICNet's stage shapes for 512 pixels.

The benchmark uses a GPU if one is available. Both implementations run in fp32, which `grid_sample` requires for its
positions. The lower bound is the time to read or write each tensor once at the measured memory bandwidth.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from support.common import measure_median_seconds, print_report
from support.dcn_reference import compute_reference_dcn
from torch import Tensor

from livestock_vision.networks.backbones import STRIDES
from livestock_vision.networks.dcn.operator import deformable_conv
from livestock_vision.networks.hardware import get_default_device, retain_freed_memory
from livestock_vision.networks.rcnn.icnet import STAGE_CHANNELS, STAGE_GROUPS

IMAGE_SIZE = 512
ROUND_COUNT = 21
TIMING_COLUMNS = ("Lower bound", "grid_sample", "Ratio")

Operator = Callable[..., Tensor]


class Timing(NamedTuple):
    operator_ms: float
    lower_bound_ms: float
    reference_ms: float
    ratio: float


def measure_milliseconds(functions: list[Callable[[], object]], device: torch.device) -> list[float]:
    """Return the median time of one call of each function. On a GPU, 20 calls share one synchronization."""
    call_count = 20 if device.type == "cuda" else 1

    def run_and_synchronize(function: Callable[[], object]) -> None:
        for _ in range(call_count):
            function()
        torch.get_device_module(device).synchronize()

    timed_functions = [partial(run_and_synchronize, function) for function in functions]
    return [1000 * seconds / call_count for seconds in measure_median_seconds(timed_functions, ROUND_COUNT)]


def measure_bytes_per_millisecond(device: torch.device) -> float:
    source, destination = torch.ones(2, 2**26, device=device)
    [milliseconds] = measure_milliseconds([partial(destination.copy_, source)], device)
    return 2 * source.nbytes / milliseconds


def compare_operators(run_operator: Callable[[Operator], None], device: torch.device, lower_bound_ms: float) -> Timing:
    operator_ms, reference_ms = measure_milliseconds(
        [partial(run_operator, deformable_conv), partial(run_operator, compute_reference_dcn)], device
    )
    return Timing(operator_ms, lower_bound_ms, reference_ms, reference_ms / operator_ms)


def benchmark_stage(shape: tuple[int, ...], device: torch.device, bytes_per_ms: float) -> tuple[Timing, Timing]:
    """Time the forward pass, and the forward and backward passes, for values of `shape` (B, H, W, G, C)."""
    values = torch.randn(shape, device=device)
    grad_output = torch.randn(shape, device=device)
    offsets = torch.randn(*shape[:4], 9, 2, device=device)
    weights = torch.randn(*shape[:4], 9, device=device).softmax(-1)
    inputs = [tensor.requires_grad_() for tensor in (values, offsets, weights)]

    def run_forward(operator: Operator) -> None:
        with torch.no_grad():
            operator(*inputs)

    def run_forward_and_backward(operator: Operator) -> None:
        torch.autograd.grad(operator(*inputs), inputs, grad_output)

    input_bytes = sum(tensor.nbytes for tensor in inputs)
    forward_bytes = input_bytes + values.nbytes
    training_bytes = 3 * input_bytes + 2 * values.nbytes
    return (
        compare_operators(run_forward, device, forward_bytes / bytes_per_ms),
        compare_operators(run_forward_and_backward, device, training_bytes / bytes_per_ms),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="ignored: the inputs are random, with offsets of about one pixel")
    parser.add_argument("--device", type=torch.device, default=get_default_device())
    parser.add_argument("--batch_size", type=int, help="default: 4 on a CPU, and the paper's 32 on a GPU")
    options = parser.parse_args()
    device = options.device
    batch_size = options.batch_size or (32 if device.type == "cuda" else 4)
    retain_freed_memory()  # applies to both implementations, and benefits grid_sample more
    torch.manual_seed(0)
    bytes_per_ms = measure_bytes_per_millisecond(device)

    rows = []
    forward_ratios = []
    training_ratios = []
    for stride, channels, groups in zip(STRIDES, STAGE_CHANNELS, STAGE_GROUPS, strict=True):
        size = IMAGE_SIZE // stride
        shape = (batch_size, size, size, groups, channels // groups)
        forward_timing, training_timing = benchmark_stage(shape, device, bytes_per_ms)
        rows.append((f"{size}x{size}x{channels}", *forward_timing, *training_timing))
        forward_ratios.append(forward_timing.ratio)
        training_ratios.append(training_timing.ratio)
    result: dict[str, object] = {
        "ratio": min(forward_ratios),
        "train_ratio": min(training_ratios),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "batch_size": batch_size,
    }
    print_report(["Stage", "Forward ms", *TIMING_COLUMNS, "With backward ms", *TIMING_COLUMNS], rows, result)


if __name__ == "__main__":
    main()
