import pytest
import torch

import livestock_vision as lv
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.inference.backends.pytorch import TorchBackend
from livestock_vision.inference.two_stage import detect_candidates, select_proposals
from livestock_vision.networks.rcnn.network import build_icnet, build_timm_mask_rcnn
from tests.support.networks import (
    HEAD_OPTIONS,
    assert_finite_gradients,
    count_parameters,
    make_random_boxes,
    make_random_images,
    make_targets,
)


@pytest.fixture(scope="module")
def icnet():
    return build_icnet(1, batch_norm=True, dual_branch=True, drop_path=0.1, **HEAD_OPTIONS)


def test_icnet_matches_published_parameter_count(icnet):
    assert count_parameters(icnet) == pytest.approx(33e6, rel=0.05)


def test_disabling_batch_norm_removes_its_parameters(icnet):
    with torch.device("meta"):
        network = build_icnet(1, batch_norm=False, dual_branch=True, drop_path=0.1, **HEAD_OPTIONS)
    assert count_parameters(icnet) - count_parameters(network) == 2 * (128 + 256 + 512)


def test_disabling_dual_branch_removes_second_branches(icnet):
    with torch.device("meta"):
        network = build_icnet(1, batch_norm=True, dual_branch=False, drop_path=0.1, **HEAD_OPTIONS)
    expected = sum(count_parameters(block.branches[1]) for stage in icnet.backbone.stages for block in stage)
    assert count_parameters(icnet) - count_parameters(network) == expected


@pytest.mark.parametrize(("drop_path", "is_deterministic"), [(0.1, False), (0, True)])
@torch.no_grad()
def test_drop_path_randomizes_training_output(drop_path, is_deterministic):
    backbone = build_icnet(1, batch_norm=True, dual_branch=True, drop_path=drop_path, **HEAD_OPTIONS).backbone
    images = torch.randn(4, 3, 32, 32)
    assert torch.equal(backbone(images)[-1], backbone(images)[-1]) == is_deterministic


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "tuned_heads", "mask_size"),
    [("icnet", True, 28), ("resnet10t", False, 28), ("swin_tiny_patch4_window7_224", True, 112)],
)
def test_network_trains_with_and_without_instances_and_predicts(backbone, tuned_heads, mask_size):
    options = HEAD_OPTIONS | {"tuned_heads": tuned_heads, "mask_size": mask_size}
    if backbone == "icnet":
        network = build_icnet(2, batch_norm=True, dual_branch=True, drop_path=0, **options)
    else:
        network = build_timm_mask_rcnn(2, backbone, **options)
    images = make_random_images(2, 64, 96)
    for instance_count in (3, 0):
        targets = make_targets(make_random_boxes(instance_count), [1] * instance_count, mask_size=56)
        network.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=backbone == "icnet"):
            losses = network.compute_losses(images, targets)
        assert {loss.dtype for loss in losses.values()} == {torch.float32}
        assert (losses["mask"] > 0) == (instance_count > 0)
        sum(losses.values()).backward()
        assert_finite_gradients(network)

    backend = TorchBackend(network, "fp32")
    metadata = CheckpointMetadata(
        network="MaskRCNN", network_options=options, classes={"pig": 1, "cow": 2}, image_size=96
    )
    [candidates] = detect_candidates(backend, metadata, images[:1].numpy(), 0.001)
    logits, _ = candidates.get_refined_mask(0, mask_size) if mask_size > 28 else candidates.get_mask_logits(0)
    assert logits.shape == (mask_size, mask_size)
    [confident_candidates] = detect_candidates(backend, metadata, images[:1].numpy(), 0.999)
    assert len(confident_candidates.boxes) == 0


@pytest.mark.slow
def test_default_heads_have_no_normalization_layers():
    """Format 1 checkpoints do not store `tuned_heads` or `mask_size`."""
    network = build_timm_mask_rcnn(1, "resnet10t", **HEAD_OPTIONS)
    layer_names = {key.rpartition(".")[0] for key in network.state_dict() if not key.startswith("backbone")}
    assert layer_names == {
        *(f"fpn.{block_type}_blocks.{level}.0" for block_type in ("inner", "layer") for level in range(4)),
        *("rpn.conv", "rpn.predictor"),
        *("box_head.0", "box_head.2", "class_predictor", "box_predictor"),
        *(f"mask_head.0.{index}.0" for index in range(4)),
        *("mask_head.1", "mask_predictor"),
    }


def test_crowded_image_exceeds_configured_proposal_count():
    top_left = torch.cartesian_prod(torch.arange(25.0), torch.arange(20.0)) * 10
    boxes = torch.cat([top_left, top_left + 9], 1).numpy()
    logits = torch.where(torch.arange(500) < 300, 3.0, -3.0).numpy()
    assert len(select_proposals(logits, boxes, 16)) == 300
    assert len(select_proposals(logits - 9, boxes, 16)) == 16


@pytest.mark.slow
def test_layer_decay_lowers_learning_rate_of_early_blocks():
    model = lv.ICNet(learning_rate=1, layer_decay=0.5)
    options = {"batch_norm": True, "dual_branch": True, "drop_path": 0.1, **HEAD_OPTIONS}
    model.build_from_metadata(
        CheckpointMetadata(network="ICNet", network_options=options, classes={"pig": 1}, image_size=64)
    )
    groups = model.build_optimizer().param_groups
    learning_rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    network = model.network
    assert len(learning_rates) == len(list(network.parameters()))
    layers = (network.backbone.downsamples[0][0].conv, network.backbone.stages[3][1].norm, network.class_predictor)
    assert [learning_rates[layer.weight] for layer in layers] == [0.5**14, 0.5, 1]
