from collections import Counter

import numpy as np
import pytest
import torch

from livestock_vision.checkpoints.training_scale import TrainingScale
from livestock_vision.inference.backends.pytorch import TorchBackend
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.two_stage import select_mask_sizes
from livestock_vision.networks.registry import build_network
from livestock_vision.networks.stages import StageName
from tests.support.architectures import make_metadata


@pytest.mark.parametrize(
    ("box_size", "mask_size", "expected"),
    [((56, 9), 224, (28,)), ((9, 57), 224, (28, 56)), ((200, 200), 224, (28, 112)), ((900, 9), 112, (28, 112))],
)
def test_mask_size_follows_box_size(box_size, mask_size, expected):
    assert select_mask_sizes(np.array([0, 0, *box_size]) + 5.0, mask_size) == expected


@pytest.mark.slow
def test_only_kept_candidates_that_need_it_are_refined(monkeypatch):
    monkeypatch.setattr("livestock_vision.inference.two_stage.MAX_MASK_CELL_SIZE", 0.6)
    torch.manual_seed(0)
    metadata = make_metadata("MaskRCNN", proposals=24, tuned_heads=False, mask_size=112)
    network = build_network(metadata)
    # Every mask fills its box, so that many candidates are suppressed.
    torch.nn.init.constant_(network.mask_predictor.bias, 9)
    row_counts = Counter()

    class RowCountingBackend(TorchBackend):
        def run_stage(self, stage, *inputs):
            row_counts[stage] += len(inputs[0])
            return super().run_stage(stage, *inputs)

    def count_refined_masks(predictor):
        row_counts.clear()
        predictions = predictor(np.full((64, 64, 3), 90, np.uint8), threshold=0)
        return predictions.scores.tolist(), row_counts[StageName.REFINE_MASKS_56], row_counts[StageName.REFINE_MASKS]

    predictor = Predictor(RowCountingBackend(network, "fp32"), metadata)
    scores, small_count, full_size_count = count_refined_masks(predictor)
    assert 0 == small_count < full_size_count == len(scores) < row_counts[StageName.PREDICT_MASKS]

    metadata.training_scale = TrainingScale()
    sized_scores, small_count, full_size_count = count_refined_masks(predictor)
    assert sized_scores == scores
    assert small_count > 0 and small_count + full_size_count <= len(scores)
    assert count_refined_masks(predictor.with_fine_masks(False)) == (scores, 0, 0)
