"""Segment, count and measure livestock in images and video.

Public names are imported on first access, because importing PyTorch takes seconds.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.5.0"

_MODULES_BY_NAME = {
    "InputError": "errors",
    "Instances": "structures.instances",
    "Mask": "structures.masks",
    "read_image": "media.images",
    "read_dataset": "datasets.validation",
    "load": "inference.predictor",
    "draw": "visualization.overlays",
    "Augmentation": "datamodules.transforms",
    "LivestockDataModule": "datamodules.base",
    "DeerDataModule": "datamodules.species",
    "PigDataModule": "datamodules.species",
    "HorseDataModule": "datamodules.species",
    "InstanceMetrics": "metrics",
    "MPDFDetSeg": "models.mpdf_detseg",
    "ICNet": "models.icnet",
    "MaskRCNN": "models.mask_rcnn",
    "SwinMaskRCNN": "models.swin_mask_rcnn",
    "ablate": "commands.ablate",
    "calibrate": "commands.calibrate",
    "compare": "commands.compare",
    "convert": "commands.convert",
    "count": "commands.count",
    "demo": "commands.demo",
    "distill": "commands.distill",
    "explain": "commands.explain",
    "export": "commands.export",
    "fit": "commands.fit",
    "frames": "commands.frames",
    "inspect": "commands.inspect",
    "label": "commands.label",
    "marker": "commands.marker",
    "measure": "commands.measure",
    "predict": "commands.predict",
    "score": "commands.score",
    "serve": "commands.serve",
    "test": "commands.test",
    "validate": "commands.validate",
}
__all__ = list(_MODULES_BY_NAME)

if TYPE_CHECKING:
    from livestock_vision.commands.ablate import ablate as ablate
    from livestock_vision.commands.calibrate import calibrate as calibrate
    from livestock_vision.commands.compare import compare as compare
    from livestock_vision.commands.convert import convert as convert
    from livestock_vision.commands.count import count as count
    from livestock_vision.commands.demo import demo as demo
    from livestock_vision.commands.distill import distill as distill
    from livestock_vision.commands.explain import explain as explain
    from livestock_vision.commands.export import export as export
    from livestock_vision.commands.fit import fit as fit
    from livestock_vision.commands.frames import frames as frames
    from livestock_vision.commands.inspect import inspect as inspect
    from livestock_vision.commands.label import label as label
    from livestock_vision.commands.marker import marker as marker
    from livestock_vision.commands.measure import measure as measure
    from livestock_vision.commands.predict import predict as predict
    from livestock_vision.commands.score import score as score
    from livestock_vision.commands.serve import serve as serve
    from livestock_vision.commands.test import test as test
    from livestock_vision.commands.validate import validate as validate
    from livestock_vision.datamodules.base import LivestockDataModule as LivestockDataModule
    from livestock_vision.datamodules.species import DeerDataModule as DeerDataModule
    from livestock_vision.datamodules.species import HorseDataModule as HorseDataModule
    from livestock_vision.datamodules.species import PigDataModule as PigDataModule
    from livestock_vision.datamodules.transforms import Augmentation as Augmentation
    from livestock_vision.datasets.validation import read_dataset as read_dataset
    from livestock_vision.errors import InputError as InputError
    from livestock_vision.inference.predictor import load as load
    from livestock_vision.media.images import read_image as read_image
    from livestock_vision.metrics import InstanceMetrics as InstanceMetrics
    from livestock_vision.models.icnet import ICNet as ICNet
    from livestock_vision.models.mask_rcnn import MaskRCNN as MaskRCNN
    from livestock_vision.models.mpdf_detseg import MPDFDetSeg as MPDFDetSeg
    from livestock_vision.models.swin_mask_rcnn import SwinMaskRCNN as SwinMaskRCNN
    from livestock_vision.structures.instances import Instances as Instances
    from livestock_vision.structures.masks import Mask as Mask
    from livestock_vision.visualization.overlays import draw as draw


def __getattr__(name: str) -> object:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
