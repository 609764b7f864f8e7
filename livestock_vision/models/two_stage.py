"""The base class of the Mask R-CNN models."""

from typing import Any, Literal

import numpy as np

from livestock_vision.datamodules.base import DatasetSummary
from livestock_vision.errors import InputError
from livestock_vision.models.base import SegmentationModule

MaskSize = Literal[28, 56, 112, 224]

MIN_ROI_COUNT = 4


class TwoStageModule(SegmentationModule):
    """A Mask R-CNN whose numbers of proposals and RoIs follow the number of instances per training image.

    torchvision's 1,000 proposals and 512 RoIs are sized for COCO, and account for most of its run time.
    """

    static_pass_reads_targets = False

    def get_default_options(self) -> dict[str, Any]:
        return {"tuned_heads": True}

    def get_dataset_options(self, dataset: DatasetSummary) -> dict[str, Any]:
        high_instance_count = np.quantile(dataset.instance_counts, 0.95)
        mean_instance_count = np.mean(dataset.instance_counts)
        options = {
            "proposals": int(np.clip(4 * high_instance_count, 64, 1000)),
            "regions": int(np.clip(30 * mean_instance_count, 64, 512)),
            "mask_regions": int(np.clip(3.75 * mean_instance_count, MIN_ROI_COUNT, 128)),
        }
        for name in options:
            if self.network_options.get(name, MIN_ROI_COUNT) < MIN_ROI_COUNT:
                raise InputError(f"--model.{name} must be at least {MIN_ROI_COUNT}; got {self.network_options[name]}.")
        return options
