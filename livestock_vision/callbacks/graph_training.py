"""Enabling CUDA graphs for the training steps."""

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch import nn

from livestock_vision.callbacks.base import as_segmentation_module


class GraphTraining(Callback):
    """On a GPU, replay the static part of each training step through CUDA graphs.

    Args:
        enabled: False runs every step eagerly.
    """

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.enabled and self.is_device_supported(pl_module) and _is_trainer_supported(trainer, pl_module):
            as_segmentation_module(pl_module).use_cuda_graphs(True)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        as_segmentation_module(pl_module).use_cuda_graphs(False)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        as_segmentation_module(pl_module).use_cuda_graphs(False)

    def is_device_supported(self, pl_module: LightningModule) -> bool:
        return pl_module.device.type == "cuda"


def _is_trainer_supported(trainer: Trainer, pl_module: LightningModule) -> bool:
    # Ranks capture at different steps, so a collective inside the network would deadlock.
    has_collectives = any(isinstance(module, nn.SyncBatchNorm) for module in pl_module.modules())
    is_unsharded = isinstance(trainer.strategy, SingleDeviceStrategy | DDPStrategy)
    return is_unsharded and pl_module.automatic_optimization and not has_collectives
