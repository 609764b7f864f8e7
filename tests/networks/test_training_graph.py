"""Without a GPU, these tests run on a fake implementation of CUDA graphs."""

import copy

import pytest
import torch
from torch import nn

from livestock_vision.networks.training_graph import CAPTURE_AFTER_CALLS, TrainingGraphRunner
from tests.support.cuda_graphs import DEVICES, prepare_device


class SmallNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Tanh(), nn.Linear(8, 2))
        self.call_count = 0

    def forward(self, x):
        self.call_count += 1
        output = self.layers(x)
        return output, output.square().mean()


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    return prepare_device(request.param, monkeypatch)


def train_steps(network, forward, batch_sizes, before_step=None, calls_per_backward=1, use_autocast=False):
    """Train with two accumulated backward passes per optimizer step."""
    torch.manual_seed(1)
    device = next(network.parameters()).device
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    for step, batch_size in enumerate(batch_sizes):
        if before_step:
            before_step(network, step)
        with torch.autocast(device.type, torch.bfloat16, enabled=use_autocast):
            results = [forward(torch.randn(batch_size, 4).to(device)) for _ in range(calls_per_backward)]
        sum(output[0, 0] + (1 + step % 3) * loss for output, loss in results).backward()
        if step % 2:
            optimizer.step()
            optimizer.zero_grad()


def assert_equal_training(network, batch_sizes, **options):
    eager_network = copy.deepcopy(network)
    train_steps(eager_network, eager_network, batch_sizes, **options)
    train_steps(network, TrainingGraphRunner(network), batch_sizes, **options)
    torch.testing.assert_close(network.state_dict(), eager_network.state_dict(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("use_autocast", [False, True])
def test_replayed_training_equals_eager_training(device, use_autocast, caplog):
    network = SmallNetwork().to(device)
    assert_equal_training(network, [6] * 10 + [3] + [6] * 9, use_autocast=use_autocast)
    # The warm-up, the capture, and the batch of 3.
    assert network.call_count == CAPTURE_AFTER_CALLS - 1 + 3
    assert not caplog.records


def test_unfreezing_causes_new_capture(device):
    def unfreeze_first_layer(network, step):
        network.layers[0].requires_grad_(step >= 8)

    network = SmallNetwork().to(device)
    assert_equal_training(network, [6] * 20, before_step=unfreeze_first_layer)
    assert network.call_count == 2 * (CAPTURE_AFTER_CALLS + 1)


def test_second_forward_pass_before_backward_runs_eagerly(device):
    assert_equal_training(SmallNetwork().to(device), [6] * 8, calls_per_backward=2)


def test_forward_hook_runs_in_every_step(device):
    network = SmallNetwork().to(device)
    outputs = []
    network.layers[0].register_forward_hook(lambda _module, _inputs, output: outputs.append(output))
    train_steps(network, TrainingGraphRunner(network), [6] * 8)
    assert len(outputs) == 8


def test_value_dependent_module_falls_back_to_eager_execution(device, caplog):
    class ValueDependentNetwork(SmallNetwork):
        def forward(self, x):
            return super().forward(x + float(x.abs().max()) * x.sign())

    assert_equal_training(ValueDependentNetwork().to(device), [6] * 10)
    assert caplog.text.count("without CUDA graphs") == 1


def test_no_capture_without_free_memory(device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: (0, 3))
    network = SmallNetwork().to(device)
    assert_equal_training(network, [6] * 8)
    assert network.call_count == 8
