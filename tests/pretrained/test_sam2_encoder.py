import torch
import transformers

from livestock_vision.pretrained.sam2_encoder import Sam2Encoder


def test_features_equal_those_of_transformers():
    # At 128 pixels, the windows of the last two stages need padding. Block 3 has global attention.
    backbone_config = {
        "hidden_size": 8,
        "embed_dim_per_stage": [8, 16, 32, 64],
        "blocks_per_stage": [1, 1, 3, 2],
        "global_attention_blocks": [3],
    }
    vision_config = {
        "backbone_config": {"model_type": "sam2_hiera_det_model", **backbone_config},
        "backbone_channel_list": [64, 32, 16, 8],
        "backbone_feature_sizes": [[32, 32], [16, 16], [8, 8]],
    }
    torch.manual_seed(0)
    config = transformers.Sam2Config(vision_config=vision_config, mask_decoder_config={"num_hidden_layers": 0})
    model = transformers.Sam2Model(config).eval().requires_grad_(False)
    for parameter in model.parameters():  # the biases, which fill the padding, are initialized to zero
        parameter.normal_(std=0.2)
    pixel_values = torch.randn(1, 3, 128, 128)

    expected = model.get_image_embeddings(pixel_values)
    torch.testing.assert_close(Sam2Encoder(model)(pixel_values), expected, atol=1e-3, rtol=1e-3)
