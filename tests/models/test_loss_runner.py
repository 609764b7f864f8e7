from contextlib import nullcontext

import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

import livestock_vision as lv
from livestock_vision.callbacks.graph_training import GraphTraining
from livestock_vision.models.loss_runner import LossRunner, StaticPass
from livestock_vision.networks.distillation import FEATURE_CHANNELS, DistillationTargets, FeatureDistillationLoss
from livestock_vision.networks.mpdf.network import MPDFNetwork
from livestock_vision.networks.rcnn import icnet
from livestock_vision.networks.registry import build_network
from tests.support.architectures import make_metadata
from tests.support.cuda_graphs import DEVICES, FakeCUDAGraph, assert_no_host_transfers, prepare_device
from tests.support.networks import make_random_boxes, make_random_images, make_targets
from tests.support.training import TINY_TWO_STAGE_OPTIONS


@pytest.mark.parametrize("box_loss", ["mpdiou", "mpdiou_printed", "ciou"])
@pytest.mark.parametrize("instance_count", [0, 5])
def test_padding_changes_no_loss_or_gradient(box_loss, instance_count):
    torch.manual_seed(0)
    network = MPDFNetwork(2, "n", box_loss=box_loss, dice_loss=True)
    images, targets = make_random_images(2, 64, 96), make_targets(make_random_boxes(instance_count))
    results = []
    for batch_targets in (targets, targets.pad(300)):
        losses = network.compute_losses(images, batch_targets)
        results.append((losses, torch.autograd.grad(sum(losses.values()), list(network.head.parameters()))))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["MPDFDetSeg", "ICNet", "SwinMaskRCNN"])
def test_static_pass_has_no_host_transfers(architecture, monkeypatch):
    monkeypatch.setattr(icnet, "deformable_conv", lambda values, *_: values)  # On a GPU it is one Triton kernel.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    network = build_network(make_metadata(architecture))
    static_pass = StaticPass(network, FeatureDistillationLoss(network.backbone.channels)).to("meta")
    distillation = DistillationTargets(make_random_images(1, 64, 96), torch.rand(3, 4, 6, FEATURE_CHANNELS))
    tensors = make_random_images(2, 64, 96), *make_targets(make_random_boxes(3)).pad(8)[:4], *distillation
    tensors = [tensor.to("meta") for tensor in tensors]

    with FakeCUDAGraph() as graph:
        sum(output.sum() for output in static_pass(*tensors)).backward()

    assert_no_host_transfers(graph)


@pytest.mark.slow
@pytest.mark.parametrize("device_name", DEVICES)
def test_fit_with_graphs_has_eager_losses(device_name, monkeypatch, caplog):
    prepare_device(device_name, monkeypatch)
    monkeypatch.setattr(GraphTraining, "is_device_supported", lambda *_: True)
    torch.manual_seed(0)
    examples = []
    for instance_count in (1, 2, 0, 3, 1, 2, 4, 1, 40, 2, 1, 3, 2, 1, 0, 0):
        boxes = make_random_boxes(instance_count).clamp(max=64)
        masks = torch.ones(instance_count, 64, 64, dtype=torch.uint8)
        target = {"boxes": boxes, "labels": torch.zeros(instance_count, dtype=torch.long), "masks": masks}
        examples.append((torch.rand(3, 64, 64), target))
    loader = DataLoader(examples, 2, collate_fn=lambda batch: tuple(zip(*batch, strict=True)))
    eager_call_counts = []
    loss_errors = []

    class CheckedModel(lv.MPDFDetSeg):
        def _compute_losses(self, images, targets):
            eager_call_counts.append(0)
            losses = super()._compute_losses(images, targets)
            eager_losses = LossRunner(self.network, None)(*self.prepare_training_batch(images, targets), None)
            loss_errors.append(float(abs(sum(losses.values()) / sum(eager_losses.values()) - 1).detach()))
            return losses

    def count_call(self, *tensors, forward=StaticPass.forward):
        eager_call_counts[-1] += 1
        return forward(self, *tensors)

    monkeypatch.setattr(StaticPass, "forward", count_call)
    trainer = Trainer(accelerator=device_name, devices=1, max_epochs=1, limit_val_batches=0, barebones=True)
    trainer.fit(CheckedModel(size="n", classes=["pig"]), loader)

    assert eager_call_counts == [1, 1, 2, 0, 1, 1, 2, 0]  # the crowded batch enlarges the targets
    assert max(loss_errors) < 1e-3
    assert "without CUDA graphs" not in caplog.text


def test_two_stage_graph_inputs_do_not_depend_on_instance_count(monkeypatch):
    input_shapes = []

    def create_recording_runner(static_pass):
        def run_static_pass(*tensors):
            input_shapes.append([tensor.shape for tensor in tensors])
            return static_pass(*tensors)

        return run_static_pass

    monkeypatch.setattr("livestock_vision.models.loss_runner.TrainingGraphRunner", create_recording_runner)
    model = lv.MaskRCNN(
        backbone="resnet10t", pretrained=False, classes=["pig"], image_size=64, **TINY_TWO_STAGE_OPTIONS
    )
    images = torch.rand(1, 3, 64, 64)
    for instance_count in (1, 40):
        boxes = make_random_boxes(instance_count).clamp(max=64)
        masks = torch.ones(instance_count, 64, 64, dtype=torch.uint8)
        targets = [{"boxes": boxes, "labels": torch.zeros(instance_count, dtype=torch.long), "masks": masks}]
        losses = []
        for enabled in (True, False):
            model.use_cuda_graphs(enabled)
            torch.manual_seed(0)
            with torch.no_grad():
                losses.append(model(images, targets))
        torch.testing.assert_close(*losses)
    assert len(input_shapes) == 2 and input_shapes[0] == input_shapes[1]
