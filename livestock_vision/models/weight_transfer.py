"""Initializing a network from one that was trained on other classes."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from livestock_vision.networks.base import Network


def transfer_weights(
    network: Network,
    class_names: Sequence[str],
    source_weights: Mapping[str, Tensor],
    source_class_names: Sequence[str],
) -> None:
    """Load `source_weights`, matching classes by name. A new class starts from the mean of the source's classes."""
    source_class_count = len(source_class_names)
    # Index `source_class_count` selects the mean.
    source_indices = torch.tensor(
        [source_class_names.index(name) if name in source_class_names else source_class_count for name in class_names]
    )
    weights = dict(source_weights)
    for layer_name, rows_per_class in network.get_class_specific_layers().items():
        for key in (f"{layer_name}.weight", f"{layer_name}.bias"):
            class_rows, background_rows = source_weights[key].tensor_split([rows_per_class * source_class_count])
            class_rows = class_rows.unflatten(0, (source_class_count, rows_per_class))
            class_rows = torch.cat([class_rows, class_rows.mean(0, keepdim=True)])
            weights[key] = torch.cat([class_rows[source_indices].flatten(0, 1), background_rows])

    # With over 64 classes, MPDF-DetSeg's hidden classification layers are wider, and keep their initial weights.
    state_dict = network.state_dict()
    state_dict.update({key: weights[key] for key, tensor in state_dict.items() if weights[key].shape == tensor.shape})
    network.load_state_dict(state_dict)
