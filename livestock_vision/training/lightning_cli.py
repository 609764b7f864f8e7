"""`LivestockCLI`: from configs and options to a model, a data module and a Trainer."""

import argparse
import logging
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import yaml
from jsonargparse import Namespace
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from livestock_vision.callbacks.checkpoint_io import AtomicCheckpointIO
from livestock_vision.callbacks.progress_bar import RunProgressBar
from livestock_vision.datamodules.base import LivestockDataModule
from livestock_vision.errors import InputError
from livestock_vision.models.base import SegmentationModule
from livestock_vision.networks.hardware import get_default_device, has_native_bf16
from livestock_vision.training.config_options import PYTHON_ONLY_PARAMETERS, condense_error, diagnose_parse_error
from livestock_vision.training.configs import Config
from livestock_vision.training.lightning_logging import suppress_lightning_messages
from livestock_vision.training.parser_arguments import build_parser_arguments

logger = logging.getLogger(__name__)

TRAINER_DEFAULTS = {
    "devices": 1,
    "max_epochs": 100,
    "logger": False,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "log_every_n_steps": 10,
}

_POSITIVE_TRAINER_OPTIONS = (
    "max_epochs",
    "accumulate_grad_batches",
    "check_val_every_n_epoch",
    "limit_train_batches",
    "limit_test_batches",
)
_MAX_SEED = 2**32 - 1
_SUPPORTED_PRECISIONS = ("32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed")
# Lightning detects these configuration errors only while it runs, and raises built-in exception types for them.
_RUNTIME_CONFIG_ERROR_PREFIXES = ("Early stopping conditioned on metric", "`val_check_interval`")


class LivestockCLI(LightningCLI):
    """Parses layered configs and options, instantiates the classes, and runs a subcommand.

    Args:
        subcommand: The Trainer method to run, or None to only instantiate.
        configs: Configs in order of increasing precedence.
        arguments: Command line options such as `--data.root`, which take precedence over `configs`.
    """

    model: SegmentationModule
    datamodule: LivestockDataModule

    def __init__(self, subcommand: str | None, configs: Sequence[Config], arguments: Sequence[str]) -> None:
        self._configs = configs
        self._arguments = arguments
        parser_options = {"prog": "livestock", "exit_on_error": False, "allow_abbrev": False}
        subparser_options = {name: {"exit_on_error": False, "allow_abbrev": False} for name in self.subcommands()}
        parser_arguments = build_parser_arguments(configs, arguments)
        with suppress_lightning_messages():
            super().__init__(
                SegmentationModule,
                LivestockDataModule,
                save_config_callback=None,
                seed_everything_default=0,
                parser_kwargs=parser_options | subparser_options,
                args=[subcommand, *parser_arguments] if subcommand else parser_arguments,
                run=subcommand is not None,
                # LightningCLI would build the optimizer before the dataset has determined the network's parameters.
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )

    @property
    def options(self) -> Namespace:
        """The parsed options of the subcommand."""
        subcommand = self.config.get("subcommand")
        return self.config[subcommand] if subcommand else self.config

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})
        for section, base_class in (("model", SegmentationModule), ("data", LivestockDataModule)):
            skipped_parameters = PYTHON_ONLY_PARAMETERS[base_class]
            parser.add_subclass_arguments(base_class, section, required=True, skip=set(skipped_parameters))

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_optimizer_args()
        parser.add_lr_scheduler_args()

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        # The base method warns whenever `args` is given in a process that has command line arguments.
        try:
            self.config = parser.parse_args(args)
        except (argparse.ArgumentError, ValueError) as error:
            raise diagnose_parse_error(error, self._configs, self._arguments) from None

        seed = self.options.seed_everything
        if seed is not None and not 0 <= seed <= _MAX_SEED:
            raise InputError(f"--seed_everything must be from 0 to {_MAX_SEED}; got {seed}.")
        _validate_trainer_options(self.options.trainer)

    def instantiate_classes(self) -> None:
        # The base method calls `parser.instantiate_classes`, which jsonargparse has deprecated.
        try:
            self.config_init = self.parser.instantiate(self.config)
            instances = self.config_init[self.subcommand] if self.subcommand else self.config_init
            self.model = instances.model
            self.datamodule = instances.data
            self.trainer = self.instantiate_trainer(**self.get_trainer_overrides(instances.trainer))
        except (argparse.ArgumentError, MisconfigurationException, ValueError, TypeError) as error:
            raise condense_error(error) from None

    def get_trainer_overrides(self, trainer_options: Namespace) -> dict[str, Any]:
        """Return the Trainer arguments that replace the configured ones.

        They depend on the machine and are not stored in the config, so that a run resumes on any machine.
        """
        accelerator = trainer_options.accelerator
        if accelerator == "auto":
            accelerator = get_default_device().type
        precision = trainer_options.precision
        if precision is None:
            device = torch.device("cpu") if accelerator == "cpu" else get_default_device()
            precision = "bf16-mixed" if has_native_bf16(device) else "32-true"

        progress_bars = [] if trainer_options.enable_progress_bar is False else [RunProgressBar()]
        return {
            "accelerator": accelerator,
            "precision": precision,
            "plugins": [*to_list(trainer_options.plugins), AtomicCheckpointIO()],
            "callbacks": [*self.get_callbacks(trainer_options), *progress_bars],
            "logger": trainer_options.logger if self.subcommand == "fit" else False,
            "enable_checkpointing": self.subcommand == "fit",
        }

    def get_callbacks(self, trainer_options: Namespace) -> list[Callback]:
        """Return the Trainer's callbacks. Evaluation ignores the callbacks of a training config."""
        return []

    def dump_resolved_config(self) -> Config:
        """Return every option with its value, as primitives. This reads the dataset, to resolve its root."""
        config: Config = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        if self.subcommand:
            config = config[self.subcommand]
        config["data"]["init_args"]["root"] = str(self.datamodule.dataset.root)
        return {section: value for section, value in config.items() if value is not None}


class ResolvedRun(NamedTuple):
    config: Config
    model: SegmentationModule
    datamodule: LivestockDataModule
    trainer: Trainer


def resolve_config(configs: Sequence[Config], arguments: Sequence[str] = ()) -> ResolvedRun:
    """Parse and instantiate a config without running it."""
    cli = LivestockCLI(None, configs, arguments)
    return ResolvedRun(cli.dump_resolved_config(), cli.model, cli.datamodule, cli.trainer)


def is_rank_zero() -> bool:
    """Return whether this process writes the output. DDP runs the entire command again in every other process."""
    return not getattr(rank_zero_only, "rank", 0)


def to_list(value: Any) -> list[Any]:
    """Normalize a Trainer option that is None, one item or a list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


@contextmanager
def translate_trainer_exceptions(stop_message: str = "Stopped.") -> Iterator[None]:
    """Give a stopped Trainer the conventional exit codes, and raise its configuration errors as `InputError`.

    Lightning exits with code 0 on SIGTERM, and with code 1 on Ctrl-C.
    """
    try:
        yield
    except SystemExit as exit_request:
        logger.warning("%s", stop_message)
        if isinstance(exit_request, SIGTERMException):
            raise SystemExit(128 + signal.SIGTERM) from None
        raise KeyboardInterrupt from None
    except MisconfigurationException as error:
        raise condense_error(error) from None
    except (RuntimeError, ValueError) as error:
        if not str(error).lstrip().startswith(_RUNTIME_CONFIG_ERROR_PREFIXES):
            raise
        raise condense_error(error) from None


def _validate_trainer_options(options: Namespace) -> None:
    if not isinstance(options, Namespace):
        raise InputError(f"--trainer must be a mapping of options; got {options}.")
    has_unlimited_epochs = options.max_epochs == -1
    for name in _POSITIVE_TRAINER_OPTIONS:
        value = options[name]
        if value is not None and value <= 0 and not (name == "max_epochs" and has_unlimited_epochs):
            raise InputError(f"--trainer.{name} must be greater than 0; got {value}.")
    if has_unlimited_epochs and options.max_steps == -1 and options.max_time is None:
        raise InputError(
            "The scheduler requires --trainer.max_epochs, --trainer.max_steps or --trainer.max_time; got max_epochs=-1."
        )
    if options.precision is not None and str(options.precision) not in _SUPPORTED_PRECISIONS:
        raise InputError(f"--trainer.precision must be 32, bf16-mixed or 16-mixed; got {options.precision}.")
