"""Reading a DINOv2 model in transformers' format into `networks.dinov2.DINOv2`.

Loading a checkpoint then does not import transformers.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from livestock_vision.errors import InputError
from livestock_vision.utils.text import read_json

# timm's name, and the name in transformers' files.
_CONFIG_KEYS = {
    "img_size": "image_size",
    "patch_size": "patch_size",
    "embed_dim": "hidden_size",
    "depth": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "mlp_ratio": "mlp_ratio",
}
_KEY_REPLACEMENTS = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}


def is_transformers_name(name: str) -> bool:
    """Return whether `name` is a hub repository id or a directory, as opposed to a timm model name."""
    return "/" in name or "\\" in name or (bool(name) and (Path(name) / "config.json").is_file())


def read_dinov2_config(name: str) -> dict[str, int]:
    """Return the `DINOv2` arguments of a DINOv2 model, downloading it unless it is cached."""
    config = read_json(_find_directory(name) / "config.json")
    if config.get("use_swiglu_ffn") or not all(type(config.get(key)) is int for key in _CONFIG_KEYS.values()):
        raise InputError(f"--model.backbone {name} is an unsupported DINOv2 variant. Use the small, base or large one.")
    return {timm_key: config[key] for timm_key, key in _CONFIG_KEYS.items()}


def load_dinov2_weights(model: Any, name: str) -> None:
    """Load the weights of the DINOv2 model `name` into a `DINOv2`."""
    directory = _find_directory(name)
    try:
        weights: dict[str, Tensor] = {}
        for path in sorted(directory.glob("*.safetensors")):
            weights |= {_rename_key(key): tensor for key, tensor in load_file(path).items()}
        for index in range(len(model.blocks)):
            for parameter in ("weight", "bias"):
                keys = [f"blocks.{index}.attention.attention.{part}.{parameter}" for part in ("query", "key", "value")]
                weights[f"blocks.{index}.attn.qkv.{parameter}"] = torch.cat([weights[key] for key in keys])
        model.load_state_dict({key: weights[key] for key in model.state_dict()})
    except (KeyError, RuntimeError, SafetensorError):
        raise InputError(
            f"The weights of --model.backbone {name} are incomplete. Replace {directory} with a new download."
        ) from None


def _find_directory(name: str) -> Path:
    from livestock_vision.pretrained.transformers_model import TransformersModel

    files = TransformersModel(name, "--model.backbone")
    if files.model_type != "dinov2":
        raise InputError(
            f"--model.backbone {name} has model type {files.model_type}. Specify a DINOv2 model, or a timm model name."
        )
    return files.directory


def _rename_key(key: str) -> str:
    key = key.removeprefix("dinov2.")  # in a model with a classifier
    for transformers_name, timm_name in _KEY_REPLACEMENTS.items():
        key = key.replace(transformers_name, timm_name)
    return key
