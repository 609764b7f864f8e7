"""Generate masks for box-only annotations with SAM, for `convert --masks_from_boxes`."""

import logging
from pathlib import Path

from livestock_vision.datasets.dataset import MODEL_LABELLED_FIELD, AnnotatedDataset, ValidationIssue
from livestock_vision.pretrained.prompts import predict_prompt_masks
from livestock_vision.pretrained.sam import Sam
from livestock_vision.utils.progress import show_progress

logger = logging.getLogger(__name__)


def generate_masks_from_boxes(dataset: AnnotatedDataset, model_name: str | Path) -> None:
    """Add a mask to each box-only instance in place, and mark its image as model-labelled.

    Existing masks are unchanged. If SAM predicts no mask for a box, the instance stays box-only and a blocking issue
    is added to the dataset.

    Args:
        dataset: The dataset to modify.
        model_name: The Hugging Face Hub name or the local directory of a SAM or SAM 2 model.
    """
    samples = [sample for sample in dataset.samples if sample.box_only_count]
    if not samples:
        logger.warning("Every annotation in %s already has a mask.", dataset.root)
        return
    sam = Sam(model_name)
    logger.info("Generating model-labelled masks for the boxes of %d images with %s", len(samples), sam.name)
    for sample in show_progress(samples, "Generating masks"):
        embedding = sam.embed_image(sample.read_image())
        instances = sample.instances
        masks = list(instances.masks)
        for index, box in enumerate(instances.boxes.tolist()):
            if masks[index].area:
                continue
            predicted_masks = predict_prompt_masks(sam, embedding, [], box)
            if predicted_masks:
                masks[index] = predicted_masks[0]
                instances.boxes[index] = predicted_masks[0].box
            else:
                message = f"SAM predicted no mask for box {index + 1}. Draw its mask in `livestock label`."
                dataset.problems.append(ValidationIssue(sample.name, "box_only", message, blocking=True))
        instances.masks = tuple(masks)
        sample.fields[MODEL_LABELLED_FIELD] = sam.name
