import numpy as np
import pytest
import torch
from torch import nn

from livestock_vision.deployment.sensitivity import (
    LayerSensitivity,
    compute_layer_key,
    estimate_sensitivities,
    select_float_layers,
)


def estimate_relative_errors(layers, runtime):
    """Return each layer's share of the error. The first layer's output has one channel 300 times the others."""
    with torch.no_grad():
        layers[0].weight[0] *= 300
        is_depthwise = layers[1].groups > 1
        (layers[1].weight[0] if is_depthwise else layers[1].weight[:, 0]).div_(300)
    examples = [[image] for image in np.random.default_rng(0).normal(size=(16, 1, 3, 8, 8)).astype(np.float32)]
    network = nn.Sequential(*layers).requires_grad_(False)
    sensitivities = estimate_sensitivities(lambda x: (network(x), x.argmax(1)), examples, runtime)
    errors = np.array([sensitivities[compute_layer_key(layer.weight)].error for layer in layers])
    return errors / errors.sum()


@pytest.mark.parametrize(("groups", "is_sensitive"), [(1, True), (8, False)])
def test_outlier_channel_makes_openvino_layer_sensitive_unless_depthwise(groups, is_sensitive):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 3, groups=groups), nn.ConvTranspose2d(8, 4, 2, stride=2)]
    assert (estimate_relative_errors(layers, "openvino")[1] > 0.95) == is_sensitive


def test_onnx_also_attributes_outlier_channel_to_layer_that_outputs_it():
    torch.manual_seed(0)
    errors = estimate_relative_errors([nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 4, 1)], "onnx")
    assert errors[0] > 0.2 and errors[1] > 0.2 and errors[2] < 0.01


def test_layer_key_ignores_transposition_and_array_type():
    weight = torch.randn(4, 6)
    assert compute_layer_key(weight) == compute_layer_key(weight.numpy().T) != compute_layer_key(2 * weight)


@pytest.mark.parametrize(("error_fraction", "expected"), [(1, set()), (0.5, {"cheap"}), (0.1, {"cheap", "costly"})])
def test_float_layers_are_those_with_most_error_per_multiply_add(error_fraction, expected):
    sensitivities = {
        "cheap": LayerSensitivity(8, 1),
        "costly": LayerSensitivity(7, 100),
        "robust": LayerSensitivity(1, 100),
    }
    assert select_float_layers(sensitivities, error_fraction) == expected
