import shutil
from pathlib import Path

import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.pretrained import DEFAULT_SAM
from livestock_vision.structures.masks import compute_mask_iou
from tests.support.environment import require_hub_model


@pytest.mark.slow
def test_masks_from_boxes_match_ground_truth(real_data_directory, run_cli):
    gt_sample = lv.read_dataset(real_data_directory / "pig-overhead").samples[0]
    gt_masks = gt_sample.instances.masks
    Path("boxes").mkdir()
    shutil.copyfile(gt_sample.path, "boxes/pen.jpg")
    corners = gt_sample.instances.boxes.reshape(-1, 2, 2) / gt_sample.instances.size[::-1]
    yolo_rows = [[0, *(top_left + bottom_right) / 2, *(bottom_right - top_left)] for top_left, bottom_right in corners]
    np.savetxt("boxes/pen.txt", yolo_rows, "%g")

    result = run_cli(
        "convert", "boxes", "--masks_from_boxes", "--sam", require_hub_model(DEFAULT_SAM), "--out", "masks"
    )
    assert result.exit_code == 0, result.stderr
    [sample] = lv.read_dataset("masks").samples
    assert sample.is_model_labelled
    assert len(sample.instances) == len(gt_masks)
    assert compute_mask_iou(sample.instances.masks, gt_masks, [False] * len(gt_masks)).diagonal().mean() > 0.9
