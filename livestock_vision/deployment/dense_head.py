"""Exporting a small one-stage network with its entire head in one stage."""

from livestock_vision.networks.base import Network, StageFunction
from livestock_vision.networks.mpdf.network import MPDFNetwork
from livestock_vision.networks.stages import StageName

# Up to these sizes, evaluating the head at every cell costs less than the indexing and four calls of the sparse stages.
_MAX_DENSE_HEAD_CHANNELS = 32
_MAX_DENSE_IMAGE_SIZE = 384


class DenseNetwork(Network):
    """Exposes the dense stages of `network` as its stages."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def get_stages(self) -> dict[StageName, StageFunction]:
        return self.network.get_dense_stages()


def select_exported_network(network: Network, image_size: int) -> Network:
    """Return `network`, or its `DenseNetwork` if that is faster on a CPU."""
    has_narrow_head = isinstance(network, MPDFNetwork) and network.neck.channels[0] <= _MAX_DENSE_HEAD_CHANNELS
    return DenseNetwork(network) if has_narrow_head and image_size <= _MAX_DENSE_IMAGE_SIZE else network
