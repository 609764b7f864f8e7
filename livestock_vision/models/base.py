"""The base class of all models."""

import math
import multiprocessing
import warnings
from typing import Any, ClassVar

import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LearningRateMonitor, WeightAveraging
from lightning.pytorch.utilities.types import LRSchedulerConfigType, OptimizerLRScheduler
from torch import Tensor
from torch.optim import Optimizer

from livestock_vision.callbacks.base import find_callback
from livestock_vision.callbacks.datamodule_binding import DataModuleBinding
from livestock_vision.callbacks.distillation import FeatureDistillation
from livestock_vision.callbacks.ema import PowerEMA
from livestock_vision.callbacks.epoch_seed import EpochSeed
from livestock_vision.callbacks.gradient_check import FiniteGradientCheck
from livestock_vision.callbacks.graph_training import GraphTraining
from livestock_vision.callbacks.mosaic_schedule import MosaicSchedule
from livestock_vision.callbacks.threshold_selection import ThresholdSelection
from livestock_vision.callbacks.time_budget import TimeBudget
from livestock_vision.callbacks.token_caching import TokenCaching
from livestock_vision.callbacks.view_statistics import ViewStatisticsUpdate
from livestock_vision.datamodules.batches import TrainTargets
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.media.resize import STRIDE, ResizedImage, resize_longest_side
from livestock_vision.models.conversions import (
    Images,
    convert_instances_to_dict,
    pack_training_batch,
    round_up_to_stride,
    to_image_array,
    unbind_targets,
)
from livestock_vision.models.evaluable import EvaluableModule
from livestock_vision.models.loss_runner import LossRunner
from livestock_vision.networks.base import Targets
from livestock_vision.networks.hardware import retain_freed_memory
from livestock_vision.optim.lr_scheduler import (
    DecayType,
    WarmupDecayLR,
    find_warmup_decay_schedulers,
    get_initial_position,
    set_schedule_position,
)
from livestock_vision.optim.optimizer import clip_gradients, create_optimizer

DEFAULT_GRADIENT_CLIP_VAL = 10.0
MAX_INFERRED_IMAGE_SIZE = 1344
SUPPORTED_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")


class SegmentationModule(EvaluableModule):
    """An instance segmentation model with torchvision's calling convention.

    Images are RGB (3, H, W) tensors, uint8 or float from 0 to 1, in a list or a batch. A target is a dictionary of
    `boxes` (N, 4), `labels` (N,) and `masks` (N, H, W). Labels start at 0, and there is no background class.

    Args:
        learning_rate: The peak learning rate.
        weight_decay: AdamW's weight decay.
        schedule: The decay of the learning rate after the warm-up.
        layer_decay: The learning rate of each backbone block relative to the next block's.
        muon: Optimize the weight matrices with Muon instead of AdamW.
        kwargs: The arguments of `BuildableModule`.

    Attributes:
        gradient_norm: The norm of the latest gradient, before clipping.
    """

    static_pass_reads_targets: ClassVar[bool] = True  # whether `network.forward_static` depends on its targets

    def __init__(
        self,
        learning_rate: float,
        weight_decay: float,
        schedule: DecayType,
        layer_decay: float,
        muon: bool = False,
        **kwargs: Any,
    ) -> None:
        if not 0 < learning_rate < math.inf:
            raise InputError(f"--model.learning_rate must be positive; got {learning_rate}.")
        if not 0 <= weight_decay < math.inf:
            raise InputError(f"--model.weight_decay must not be negative; got {weight_decay}.")
        if not 0 < layer_decay <= 1:
            raise InputError(f"--model.layer_decay must be greater than 0 and at most 1; got {layer_decay}.")
        super().__init__(**kwargs)
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.schedule = schedule
        self.layer_decay = layer_decay
        self.muon = muon
        self.gradient_norm: Tensor | None = None
        self._scheduled_learning_rate = learning_rate
        self._graph_loss_runner: LossRunner | None = None

    def forward(self, images: Images, targets: Any = None) -> Any:
        """Return the losses if `targets` is given, and otherwise the predictions.

        Returns:
            A dictionary of weighted losses. Or for each image, in its pixels, a dictionary of the `boxes` (N, 4),
            `scores` (N,), `labels` (N,) and boolean `masks` (N, H, W) that score at least `metadata.threshold`.
        """
        if targets is not None:
            return self._compute_losses(images, targets)
        return [convert_instances_to_dict(instances, self.device) for instances in self._predict_live(images)]

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        images, targets = batch
        losses = self(images, targets)
        total_loss = torch.stack(list(losses.values())).sum()
        logged_losses = {f"loss/{name}": loss for name, loss in (losses | {"total": total_loss}).items()}
        self.log_dict(logged_losses, on_step=False, on_epoch=True, batch_size=len(images), sync_dist=True)
        return total_loss

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self.build_optimizer()
        return {"optimizer": optimizer, "lr_scheduler": self.build_lr_scheduler(optimizer)}

    def build_optimizer(self) -> Optimizer:
        return create_optimizer(
            self.parameters(),
            self.network.get_parameter_depths(),
            self.learning_rate,
            self.weight_decay,
            self.layer_decay,
            self.network.backbone.get_lr_multipliers(),
            self.muon,
        )

    def build_lr_scheduler(self, optimizer: Optimizer) -> LRSchedulerConfigType:
        # on_train_start sets the length, which is not known until the DataLoader and any checkpoint are loaded.
        self._scheduled_learning_rate = self.learning_rate
        return {"scheduler": WarmupDecayLR(optimizer, decay=self.schedule), "interval": "step"}

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip to a norm of 10, unless the Trainer sets `gradient_clip_val`.

        Lightning neither unscales nor clips the gradients of a fused optimizer under mixed precision.
        """
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        if scaler is not None and optimizer.defaults.get("fused"):
            scaler.unscale_(optimizer)
        limit = DEFAULT_GRADIENT_CLIP_VAL if gradient_clip_val is None else gradient_clip_val
        self.gradient_norm = clip_gradients(self.parameters(), limit, gradient_clip_algorithm or "norm")

    def configure_callbacks(self) -> list[Callback]:
        """Return the recipe's callbacks, except those of a type that the Trainer already has."""
        trainer = self.trainer
        callbacks = [
            TimeBudget(),
            DataModuleBinding(),
            FeatureDistillation(),
            TokenCaching(),
            MosaicSchedule(),
            EpochSeed(),
            GraphTraining(),
            FiniteGradientCheck(),
            ThresholdSelection(),
            ViewStatisticsUpdate(),
        ]
        if trainer.loggers:
            callbacks.append(LearningRateMonitor(logging_interval="step"))
        if find_callback(trainer, WeightAveraging) is None:
            callbacks.append(PowerEMA(trainer.strategy.root_device))
        return [callback for callback in callbacks if find_callback(trainer, type(callback)) is None]

    def use_cuda_graphs(self, enabled: bool) -> None:
        """Start replaying training steps through CUDA graphs, or stop and release their memory."""
        self._graph_loss_runner = None
        if enabled:
            self._graph_loss_runner = LossRunner(
                self.network, self.distillation_loss, use_graphs=True, reads_targets=self.static_pass_reads_targets
            )

    def resize_images(self, images: Images) -> list[ResizedImage]:
        """Convert images to arrays at the network's input size, as for prediction."""
        return [resize_longest_side(to_image_array(image), self.metadata.image_size) for image in images]

    def prepare_training_batch(self, images: Images, targets: Any) -> tuple[Tensor, Targets]:
        """Convert a batch to the network's input: (B, H, W, 3) uint8 images and packed targets."""
        if isinstance(targets, TrainTargets) and list(targets.class_names) != list(self.metadata.classes):
            raise InputError(
                f"The DataLoader's classes ({format_truncated_list(targets.class_names)}) differ from the model's "
                f"({format_truncated_list(list(self.metadata.classes))}). Pass the data module as `datamodule=`."
            )
        if isinstance(targets, TrainTargets) and isinstance(images, Tensor) and images.dtype == torch.uint8:
            return images.permute(0, 2, 3, 1), targets.packed
        image_size = self.metadata.image_size
        mask_target_size = self.network.get_mask_target_size(image_size)
        return pack_training_batch(images, unbind_targets(targets, self.num_classes), image_size, mask_target_size)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.trainer.precision not in SUPPORTED_PRECISIONS:
            raise InputError(f"precision must be one of {SUPPORTED_PRECISIONS}; got {self.trainer.precision}.")
        if stage == "fit" and self.trainer.world_size > 1 and multiprocessing.parent_process() is not None:
            warnings.warn(
                "With ddp_spawn, ddp_fork or ddp_notebook, the model in the main process does not receive the trained "
                'metadata. Load it from a checkpoint after fit, or use strategy="ddp".',
                stacklevel=1,
            )

    def on_train_start(self) -> None:
        super().on_train_start()
        # The LearningRateFinder callback changes learning_rate after the scheduler has been built.
        lr_scale = self.learning_rate / self._scheduled_learning_rate
        self._scheduled_learning_rate = self.learning_rate
        for scheduler in find_warmup_decay_schedulers(self.trainer):
            scheduler.base_lrs = [base_lr * lr_scale for base_lr in scheduler.base_lrs]
        set_schedule_position(self.trainer, get_initial_position(self.trainer))
        if self.device.type == "cpu":
            retain_freed_memory()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        images, targets = batch
        if isinstance(targets, TrainTargets):
            self.metadata.image_size = targets.image_size
        elif self._requested_image_size is None and not self.metadata.trained_steps:
            longest_side = round_up_to_stride(max(max(image.shape) for image in images))
            image_size = min(max(longest_side, 2 * STRIDE), MAX_INFERRED_IMAGE_SIZE)
            self.metadata.image_size = self.trainer.strategy.broadcast(image_size)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        # Not in on_train_batch_end, which runs after ModelCheckpoint's. global_step is incremented after this hook.
        self.metadata.trained_steps = self.global_step + 1

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        # Lightning skips the callbacks for a weights-only checkpoint, which must have the averaged weights too.
        ema = find_callback(self.trainer, PowerEMA)
        if ema and "callbacks" not in checkpoint:
            ema.on_save_checkpoint(self.trainer, self, checkpoint)
            checkpoint.pop("current_model_state", None)

    def _compute_losses(self, images: Images, targets: Any) -> dict[str, Tensor]:
        network_images, packed_targets = self.prepare_training_batch(images, targets)
        if isinstance(targets, TrainTargets) and targets.tokens is not None and self.network.backbone.is_frozen:
            with self.network.backbone.use_cached_tokens(targets.tokens):
                return self.network.compute_losses(network_images, packed_targets)
        runner = self._graph_loss_runner or LossRunner(self.network, self.distillation_loss)
        distillation_targets = targets.distillation if isinstance(targets, TrainTargets) else None
        return runner(network_images, packed_targets, distillation_targets)
