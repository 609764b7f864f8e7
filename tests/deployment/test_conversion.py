import numpy as np
import pytest
import torch
from torch import nn

from livestock_vision.deployment.conversion import write_graphs
from livestock_vision.deployment.dense_head import select_exported_network
from livestock_vision.deployment.sensitivity import compute_layer_key
from livestock_vision.deployment.tracing import record_stage_inputs
from livestock_vision.inference.exports import EXPORT_BACKENDS
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.reference import ReferencePredictor
from livestock_vision.media.resize import resize_longest_side
from livestock_vision.networks.base import Network, normalize_images
from livestock_vision.networks.stages import StageName
from tests.support.architectures import build_perturbed_network, make_metadata

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("architecture", "runtime"), [("ICNet", "openvino"), ("SwinMaskRCNN", "onnx")])
@pytest.mark.extended
def test_two_stage_graphs_accept_other_shapes_and_box_counts(architecture, runtime, tmp_path):
    metadata = make_metadata(architecture, image_size=96, classes={"pig": 1, "cow": 2})
    reference = ReferencePredictor(build_perturbed_network(metadata), metadata)
    image = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    traced_examples = record_stage_inputs(reference, [resize_longest_side(image, 96)])
    graph_paths = write_graphs(reference.network, traced_examples, tmp_path / "graphs", runtime)
    backend = EXPORT_BACKENDS[runtime](graph_paths, "fp32")

    metadata.network_options["proposals"] = 5
    examples = record_stage_inputs(reference, [resize_longest_side(np.rot90(image), 256)])

    assert examples.keys() == reference.network.get_stages().keys()
    for stage, [inputs] in examples.items():
        expected_outputs = reference.backend.run_stage(stage, *inputs)
        for actual, expected in zip(backend.run_stage(stage, *inputs), expected_outputs, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3 * float(expected.abs().max()))


@pytest.mark.parametrize("runtime", list(EXPORT_BACKENDS))
def test_float_layers_are_not_quantized(runtime, tmp_path):
    class TwoLayerNetwork(Network):
        def __init__(self):
            super().__init__()
            self.first = nn.Conv2d(3, 8, 3)
            self.second = nn.ConvTranspose2d(8, 8, 2, stride=2) if runtime == "openvino" else nn.Conv2d(8, 8, 1)

        def forward(self, images):
            return (self.second(self.first(normalize_images(images)).relu()).relu(),)

        def get_stages(self):
            return {StageName.EXTRACT_FEATURES: self.forward}

    torch.manual_seed(0)
    network = TwoLayerNetwork().requires_grad_(False)
    images = np.random.default_rng(0).integers(256, size=(1, 16, 16, 3), dtype=np.uint8)
    [expected] = network(torch.tensor(images))
    keys = [compute_layer_key(layer.weight) for layer in (network.first, network.second)]

    errors = []
    for float_layer_count in range(3):
        examples = {StageName.EXTRACT_FEATURES: [[images]]}
        graph_paths = write_graphs(network, examples, tmp_path, runtime, keys[:float_layer_count])
        [actual] = EXPORT_BACKENDS[runtime](graph_paths, "int8").run_stage(StageName.EXTRACT_FEATURES, images)
        errors.append(np.square(actual - expected.numpy()).mean())
    assert errors[0] > errors[1] > 1e-8 > errors[2]


@pytest.mark.parametrize("runtime", list(EXPORT_BACKENDS))
def test_narrow_head_is_exported_as_one_dense_graph(runtime, tmp_path):
    metadata = make_metadata("MPDFDetSeg", image_size=96, size="t")
    reference = ReferencePredictor(build_perturbed_network(metadata), metadata)
    assert select_exported_network(reference.network, 640) is reference.network
    network = select_exported_network(reference.network, 96)
    images = np.random.default_rng(0).integers(256, size=(1, 64, 96, 3), dtype=np.uint8)

    graph_paths = write_graphs(network, {StageName.EXTRACT_FEATURES: [[images]]}, tmp_path, runtime)

    predictor = Predictor(EXPORT_BACKENDS[runtime](graph_paths, "fp32"), metadata)
    other_images = np.ascontiguousarray(images.swapaxes(1, 2))
    [actual] = predictor.detect_candidates(other_images, 0)
    [expected] = reference.detect_candidates(other_images, 0)
    np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-3)
    # Cells with nearly equal scores may be in either order.
    box_distances = np.abs(actual.boxes - expected.boxes[:, None]).max(-1)
    assert box_distances.min(1).max() < 0.01
    actual_logits, _ = actual.get_mask_logits(box_distances[0].argmin())
    np.testing.assert_allclose(actual_logits, expected.get_mask_logits(0)[0], atol=1e-4)
