import torch

from livestock_vision.checkpoints.loading import SkipRandomInitialization
from livestock_vision.networks.vit import ViTBackbone


def test_skipped_initialization_draws_no_random_numbers_and_loads_same_network():
    config = {"img_size": 28, "patch_size": 14, "embed_dim": 8, "depth": 1, "num_heads": 1}
    expected = ViTBackbone("dinov2", config, detail_channels=8).eval()
    rng_state = torch.get_rng_state()
    with SkipRandomInitialization():
        actual = ViTBackbone("dinov2", config, detail_channels=8).eval()
    assert torch.equal(torch.get_rng_state(), rng_state)

    actual.load_state_dict(expected.state_dict())
    images = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(actual(images), expected(images), rtol=0, atol=0)
