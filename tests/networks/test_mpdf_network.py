import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from livestock_vision.networks.mpdf.network import MPDFNetwork
from livestock_vision.training.configs import find_config, read_config
from tests.support.networks import (
    assert_finite_gradients,
    count_parameters,
    make_random_boxes,
    make_random_images,
    make_targets,
)


def count_gigaflops(network):
    images = torch.zeros(1, 640, 640, 3, dtype=torch.uint8)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network.eval()(images)
    return counter.get_total_flops() / 1e9


@pytest.mark.slow
def test_paper_config_matches_published_size():
    options = read_config(find_config("paper/deer.yaml"))["model"]["init_args"]
    network = MPDFNetwork(5, **{name: options[name] for name in ("size", "dwe_blocks", "mpdfpn", "box_loss")})
    assert count_parameters(network) == pytest.approx(9.34e6, rel=0.05)
    assert count_gigaflops(network) == pytest.approx(35.1, rel=0.1)


@pytest.mark.parametrize(("size", "expected_millions"), [("n", 2.9), ("s", 10.1), ("m", 22.4)])
def test_baseline_matches_yolo11_seg_parameter_count(size, expected_millions):
    network = MPDFNetwork(80, size, dwe_blocks=False, mpdfpn=False)
    assert round(count_parameters(network) / 1e6, 1) == expected_millions


@pytest.mark.slow
def test_baseline_matches_yolo11s_seg_flops_and_stage_sizes():
    network = MPDFNetwork(80, "s", dwe_blocks=False, mpdfpn=False)
    assert count_gigaflops(network) == pytest.approx(33.4, rel=0.02)
    assert [count_parameters(stage[1]) for stage in network.backbone.stages] == [26_080, 103_360, 346_112, 1_380_352]


@pytest.mark.slow
@pytest.mark.parametrize("instance_count", [0, 3])
@pytest.mark.parametrize("mpdfpn", [True, False])
@pytest.mark.parametrize("dwe_blocks", [True, False])
def test_every_parameter_receives_finite_gradient(dwe_blocks, mpdfpn, instance_count):
    network = MPDFNetwork(2, "n", dwe_blocks, mpdfpn)
    targets = make_targets(make_random_boxes(instance_count))
    with torch.autocast("cpu", torch.bfloat16, enabled=dwe_blocks and mpdfpn):
        losses = network.compute_losses(make_random_images(2, 64, 96), targets)
    assert {loss.dtype for loss in losses.values()} == {torch.float32}
    sum(losses.values()).backward()
    assert_finite_gradients(network)
