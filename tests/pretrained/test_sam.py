import numpy as np
import pytest
import torch
import transformers

import livestock_vision as lv
from livestock_vision.pretrained import DEFAULT_SAM
from livestock_vision.pretrained.sam import Sam
from tests.support.environment import require_hub_model

pytestmark = pytest.mark.slow


def compute_iou(mask, reference_array):
    return (mask.dense() & reference_array).sum() / (mask.dense() | reference_array).sum()


def predict_with_transformers(directory, class_prefix, embedding, **prompt):
    """Return the mask and its predicted IoU from transformers' processor, forward pass and upsampling, in fp32."""
    is_sam2 = class_prefix == "Sam2"
    processor = getattr(transformers, f"{class_prefix}Processor").from_pretrained(directory)
    model = getattr(transformers, f"{class_prefix}Model").from_pretrained(directory)
    inputs = processor(images=np.zeros((*embedding.image_size, 3), np.uint8), return_tensors="pt", **prompt)
    features = [feature_map.float() for feature_map in embedding.features]
    with torch.inference_mode():
        output = model(
            image_embeddings=features if is_sam2 else features[0],
            multimask_output=False,
            **{name: inputs[name] for name in prompt},
        )
    sizes = [inputs["original_sizes"]] if is_sam2 else [inputs["original_sizes"], inputs["reshaped_input_sizes"]]
    [masks] = processor.post_process_masks(output.pred_masks, *sizes)
    return masks[0, 0].numpy(), output.iou_scores.item()


def test_sam2_matches_annotations_and_transformers(real_data_directory):
    sam = Sam(require_hub_model(DEFAULT_SAM), "cpu")
    sample = lv.read_dataset(real_data_directory / "pig-overhead").samples[0]
    embedding = sam.embed_image(sample.read_image())
    for gt_mask, box in zip(sample.instances.masks[:4], sample.instances.boxes[:4], strict=True):
        center = (box[:2] + box[2:]) / 2
        box_prediction = sam.predict_mask(embedding, box=box)
        click_prediction = sam.predict_mask(embedding, [center])
        assert compute_iou(box_prediction.mask, gt_mask.dense()) > 0.9
        assert compute_iou(click_prediction.mask, gt_mask.dense()) > 0.9
    assert sam.predict_candidate_masks(embedding, [center])[0].mask == click_prediction.mask
    np.testing.assert_array_equal(sam.predict_mask_logits(embedding, box=box), box_prediction.logits)

    expected_mask, expected_iou = predict_with_transformers(
        sam.directory, "Sam2", embedding, input_boxes=[[box.tolist()]]
    )
    assert compute_iou(box_prediction.mask, expected_mask) > 0.99
    assert box_prediction.predicted_iou == pytest.approx(expected_iou, abs=0.02)


def test_sam1_pads_input_and_matches_transformers():
    torch.manual_seed(0)
    vision_config = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "global_attn_indexes": [],
        "mlp_dim": 16,
        "initializer_range": 0.02,
    }
    transformers.SamModel(transformers.SamConfig(vision_config=vision_config)).save_pretrained("sam")
    transformers.SamImageProcessor().save_pretrained("sam")
    image = np.random.default_rng(0).integers(0, 255, (8, 20, 3), np.uint8).repeat(41, 0).repeat(41, 1)

    sam = Sam("sam", "cpu", "fp32")
    embedding = sam.embed_image(image)
    prediction = sam.predict_mask(embedding, [(300, 200)], [(700, 50)])
    expected_mask, _ = predict_with_transformers(
        "sam", "Sam", embedding, input_points=[[[[299.6, 199.6], [699.6, 49.6]]]], input_labels=[[[1, 0]]]
    )
    assert 0.02 < expected_mask.mean() < 0.98
    assert (prediction.mask.dense() == expected_mask).mean() > 0.97
