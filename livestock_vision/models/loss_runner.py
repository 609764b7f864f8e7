"""The training losses, with the static part of the network in CUDA graphs."""

import math

from torch import Tensor, nn

from livestock_vision.networks.base import Network, Targets
from livestock_vision.networks.distillation import DistillationTargets, FeatureDistillationLoss
from livestock_vision.networks.training_graph import TrainingGraphRunner

DISTILLATION_LOSS_WEIGHT = 8.0
# A batch with more instances than the padded targets hold causes a new capture, with this much headroom.
_CAPACITY_HEADROOM = 1.5
_CAPACITY_MULTIPLE = 32


class StaticPass(nn.Module):
    """`Network.forward_static`, followed by the distillation loss if there are targets for it."""

    def __init__(self, network: Network, distillation_loss: FeatureDistillationLoss | None) -> None:
        super().__init__()
        self.network = network
        self.distillation_loss = distillation_loss

    def forward(self, images: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        """`tensors` are those of `Targets` without crowds, followed by those of any `DistillationTargets`."""
        image_indices, boxes, labels, masks, *distillation_tensors = tensors
        distillation = DistillationTargets(*distillation_tensors) if distillation_tensors else None
        return self.run(images, Targets(image_indices, boxes, labels, masks), distillation)

    def run(self, images: Tensor, targets: Targets, distillation: DistillationTargets | None) -> tuple[Tensor, ...]:
        if self.distillation_loss is None or distillation is None:
            return self.network.forward_static(images, targets)
        with self.distillation_loss.attach_hooks(self.network.backbone, distillation) as distillation_losses:
            return *self.network.forward_static(images, targets), distillation_losses[0]


class LossRunner:
    """Computes a network's losses, including the distillation loss.

    Args:
        network: The network.
        distillation_loss: Applied to the batches that have distillation targets.
        use_graphs: Replay the static pass through CUDA graphs. Batches with crowd regions run eagerly.
        reads_targets: Whether the static pass depends on the targets. If not, its graph receives none, so that a
            crowded batch causes no new capture.
    """

    def __init__(
        self,
        network: Network,
        distillation_loss: FeatureDistillationLoss | None,
        use_graphs: bool = False,
        reads_targets: bool = True,
    ) -> None:
        self._static_pass = StaticPass(network, distillation_loss)
        self._graph_runner = TrainingGraphRunner(self._static_pass) if use_graphs else None
        self._reads_targets = reads_targets
        self._capacity = _CAPACITY_MULTIPLE

    def __call__(self, images: Tensor, targets: Targets, distillation: DistillationTargets | None) -> dict[str, Tensor]:
        network = self._static_pass.network
        if self._static_pass.distillation_loss is None:
            distillation = None
        if self._graph_runner is None or targets.crowds:
            outputs = self._static_pass.run(images, targets, distillation)
        else:
            static_targets = self._pad_targets(targets) if self._reads_targets else _remove_rows(targets)
            outputs = self._graph_runner(images, *static_targets, *(distillation or ()))
        if distillation is None:
            return network.finish_losses(images, targets, outputs)
        losses = network.finish_losses(images, targets, outputs[:-1])
        return losses | {"teacher": DISTILLATION_LOSS_WEIGHT * outputs[-1]}

    def _pad_targets(self, targets: Targets) -> tuple[Tensor, ...]:
        instance_count = len(targets.labels)
        if instance_count > self._capacity:
            self._capacity = _CAPACITY_MULTIPLE * math.ceil(_CAPACITY_HEADROOM * instance_count / _CAPACITY_MULTIPLE)
        padded = targets.pad(self._capacity)
        return padded.image_indices, padded.boxes, padded.labels, padded.masks


def _remove_rows(targets: Targets) -> tuple[Tensor, ...]:
    return targets.image_indices[:0], targets.boxes[:0], targets.labels[:0], targets.masks[:0]
