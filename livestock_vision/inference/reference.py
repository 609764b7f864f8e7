"""The fp32 reference predictor, for exporting, profiling and explaining a model."""

from pathlib import Path
from typing import Self

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.inference.backends.pytorch import OptimizationLevel, TorchBackend, load_network
from livestock_vision.inference.predictor import Predictor
from livestock_vision.networks.base import Network


class ReferencePredictor(Predictor):
    """Predicts in fp32 with stock PyTorch layers, which can be traced, differentiated and profiled.

    Attributes:
        network: The frozen copy of the given network, with fused batch norms, that the predictor runs.
    """

    def __init__(self, network: Network, metadata: CheckpointMetadata) -> None:
        backend = TorchBackend(network, "fp32", OptimizationLevel.FUSED)
        super().__init__(backend, metadata)
        self.network = backend.network

    @classmethod
    def from_checkpoint(cls, path: Path) -> Self:
        """Load a checkpoint file on the CPU."""
        network, metadata = load_network(path)
        return cls(network, metadata)
