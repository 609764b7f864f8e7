"""DINOv2 as the teacher for feature distillation."""

from pathlib import Path

import torch

from livestock_vision.errors import InputError
from livestock_vision.pretrained.patch_encoder import PatchEncoder
from livestock_vision.pretrained.transformers_model import TransformersModel


def find_teacher(name: str | Path) -> TransformersModel:
    """Locate or download the files of a DINOv2 model, without loading its weights."""
    try:
        files = TransformersModel(name, "--model.teacher")
    except InputError as error:
        raise InputError(f"{error} To train without a teacher, add --model.teacher null.") from None
    if files.model_type != "dinov2":
        raise InputError(
            f"--model.teacher {name} has model type {files.model_type}. Specify a DINOv2 model, or null for no teacher."
        )
    return files


class Teacher(PatchEncoder):
    """The teacher, given by hub repository id or directory."""

    def __init__(self, name: str | Path, device: torch.device) -> None:
        super().__init__(find_teacher(name), device)
