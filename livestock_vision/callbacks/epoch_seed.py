"""Reproducible random numbers across resumed runs."""

import os

import torch
from lightning.pytorch import Callback, LightningModule, Trainer


class EpochSeed(Callback):
    """Seed PyTorch at the start of each epoch, so that a resumed run reproduces an uninterrupted one."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run_seed = int(os.environ.get("PL_GLOBAL_SEED", torch.initial_seed() % 2**32))
        torch.manual_seed(hash((run_seed, trainer.current_epoch, trainer.global_rank)))
