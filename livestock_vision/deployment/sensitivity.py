"""Estimating which layers of a graph lose the most accuracy in int8."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from livestock_vision.deployment.tracing import StageInputs
from livestock_vision.inference.backends.base import FLOAT32_STAGES
from livestock_vision.networks.base import Network, StageFunction
from livestock_vision.networks.layers import Float32Linear
from livestock_vision.networks.stages import StageName
from livestock_vision.utils.progress import show_progress
from livestock_vision.utils.sampling import select_evenly_spaced

# The fraction of each stage's estimated int8 error that remains in each attempt after the first.
ERROR_FRACTIONS = (1 / 4, 1 / 16, 1 / 64)
_PROBED_EXAMPLE_COUNT = 16
_WEIGHTED_FUNCTIONS = (F.conv2d, F.conv_transpose2d, F.linear)
_ACTIVATION_LEVELS = 255
_WEIGHT_LEVELS = 63  # on each side of zero, in the 7 bits that a CPU without VNNI can multiply without overflow
_EPSILON = 1e-12

type LayerKey = tuple[int, float, float]


class LayerSensitivity(NamedTuple):
    error: float  # the relative squared error in the graph's outputs if only this layer is quantized
    multiply_adds: float


def compute_layer_key(weight: Tensor | NDArray[Any]) -> LayerKey:
    """Identify a layer by its weight's size and range, because tracing renames and transposes weights."""
    return math.prod(weight.shape), float(weight.min()), float(weight.max())


def _round_activations(x: Tensor, is_per_channel: bool) -> Tensor:
    axes = (0, 2, 3) if is_per_channel else tuple(range(x.ndim))
    value_range = x.amax(axes, keepdim=True).clamp(min=0) - x.amin(axes, keepdim=True).clamp(max=0)
    step = value_range.clamp(min=_EPSILON) / _ACTIVATION_LEVELS
    return (x / step).round() * step


def _round_weight(weight: Tensor, output_axis: int) -> Tensor:
    other_axes = [axis for axis in range(weight.ndim) if axis != output_axis]
    step = weight.abs().amax(other_axes, keepdim=True).clamp(min=_EPSILON) / _WEIGHT_LEVELS
    return (weight / step).round() * step


class _RoundingErrorProbe(TorchFunctionMode):
    """Adds each layer's rounding error to its output, times a factor of zero.

    The outputs are unchanged, and their derivative by a layer's factor is the first-order effect of quantizing it.
    """

    def __init__(self, runtime: str) -> None:
        super().__init__()
        self._scales_depthwise_inputs_per_channel = runtime == "openvino"
        self._rounds_outputs = runtime == "onnx"
        self.factors: dict[LayerKey, Tensor] = defaultdict(lambda: torch.zeros((), requires_grad=True))
        self.multiply_adds: dict[LayerKey, float] = defaultdict(float)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        output = function(*args, **kwargs or {})
        if function not in _WEIGHTED_FUNCTIONS or not output.numel():
            return output
        x, weight, *options = args
        is_transposed = function is F.conv_transpose2d
        is_depthwise = function is F.conv2d and weight.shape[1] == 1
        with torch.no_grad():
            rounded_x = _round_activations(x, is_depthwise and self._scales_depthwise_inputs_per_channel)
            rounded_weight = _round_weight(weight, output_axis=int(is_transposed))
            rounded_output = function(rounded_x, rounded_weight, *options, **kwargs or {})
            if self._rounds_outputs:
                rounded_output = _round_activations(rounded_output, is_per_channel=False)
            error = rounded_output - output
        key = compute_layer_key(weight)
        self.multiply_adds[key] += (x if is_transposed else output).numel() * weight[0].numel()
        return output + self.factors[key] * error


def estimate_sensitivities(
    stage_function: StageFunction, examples: Sequence[StageInputs], runtime: str
) -> dict[LayerKey, LayerSensitivity]:
    """Return the sensitivity of each convolution and linear layer, summed over `examples` of the inputs.

    The squared derivative of a random projection of the outputs estimates their squared error, so one backward pass
    per example covers all layers.
    """
    generator = torch.Generator().manual_seed(0)
    probe = _RoundingErrorProbe(runtime)
    errors: dict[LayerKey, float] = defaultdict(float)
    for inputs in examples:
        with probe:
            outputs = stage_function(*map(torch.tensor, inputs))
        projections = [
            (output * torch.randn(output.shape, generator=generator)).sum() / output.detach().norm().clamp(min=_EPSILON)
            for output in outputs
            if output.requires_grad
        ]
        if projections:
            factors = list(probe.factors.values())
            derivatives = torch.autograd.grad(torch.stack(projections).sum(), factors, materialize_grads=True)
            for key, derivative in zip(probe.factors, derivatives, strict=True):
                errors[key] += float(derivative) ** 2
    return {key: LayerSensitivity(error, probe.multiply_adds[key]) for key, error in errors.items()}


def select_float_layers(sensitivities: Mapping[LayerKey, LayerSensitivity], error_fraction: float) -> set[LayerKey]:
    """Return the layers to keep in float, so that the others cause at most `error_fraction` of the total error.

    The layers with the least error per multiply-add are quantized first.
    """
    error_budget = error_fraction * sum(layer.error for layer in sensitivities.values())
    float_layers = set()
    for key, layer in sorted(sensitivities.items(), key=lambda item: item[1].error / item[1].multiply_adds):
        if layer.error <= error_budget:
            error_budget -= layer.error
        else:
            float_layers.add(key)
    return float_layers


def generate_float_layer_sets(
    network: Network, examples: Mapping[StageName, Sequence[StageInputs]], runtime: str
) -> Iterator[set[LayerKey]]:
    """Yield the layers to keep in float: first only the output layers, and then more for each of `ERROR_FRACTIONS`."""
    output_layers = {compute_layer_key(layer.weight) for layer in network.modules() if isinstance(layer, Float32Linear)}
    yield output_layers

    stage_sensitivities = []
    for stage in show_progress([stage for stage in examples if stage not in FLOAT32_STAGES], "Ranking layers"):
        stage_examples = select_evenly_spaced(examples[stage], _PROBED_EXAMPLE_COUNT)
        sensitivities = estimate_sensitivities(network.get_stages()[stage], stage_examples, runtime)
        stage_sensitivities.append({key: layer for key, layer in sensitivities.items() if key not in output_layers})
    for error_fraction in ERROR_FRACTIONS:
        yield output_layers.union(*(select_float_layers(layers, error_fraction) for layers in stage_sensitivities))
