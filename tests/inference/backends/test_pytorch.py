import copy

import numpy as np
import pytest
import torch

from livestock_vision.inference.backends.pytorch import TorchBackend, parse_trainer_precision
from livestock_vision.inference.predictor import Predictor
from livestock_vision.registry import ARCHITECTURES
from tests.support.architectures import build_perturbed_network, make_metadata


@pytest.mark.slow
@pytest.mark.parametrize("architecture", list(ARCHITECTURES))
def test_live_backend_matches_optimized_backend_without_modifying_network(architecture):
    metadata = make_metadata(architecture)
    network = build_perturbed_network(metadata).eval()
    original_state = copy.deepcopy(network.state_dict())
    images = np.random.default_rng(0).integers(256, size=(1, 64, 96, 3), dtype=np.uint8)
    live_backend = TorchBackend.from_live_network(network, "fp32")

    [actual] = Predictor(live_backend, metadata).detect_candidates(images, 0)
    [expected] = Predictor(TorchBackend(network, "fp32"), metadata).detect_candidates(images, 0)

    np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-3)
    np.testing.assert_allclose(actual.boxes[0], expected.boxes[0], atol=0.01)
    np.testing.assert_allclose(actual.get_mask_logits(0)[0], expected.get_mask_logits(0)[0], rtol=1e-3, atol=1e-3)
    assert live_backend.network is network
    torch.testing.assert_close(network.state_dict(), original_state, rtol=0, atol=0)
    assert all(parameter.requires_grad for parameter in network.parameters())


@pytest.mark.parametrize(
    ("trainer_precision", "expected"), [("bf16-mixed", "bf16"), ("16-mixed", "fp16"), (16, "fp16"), ("32-true", "fp32")]
)
def test_parse_trainer_precision(trainer_precision, expected):
    assert parse_trainer_precision(trainer_precision) == expected
