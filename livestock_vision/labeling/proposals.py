"""Pre-labeling with a trained model, and the model's uncertainty per image."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

from livestock_vision.checkpoints.lookup import find_checkpoint
from livestock_vision.datasets.store import Annotation, AnnotationRecord, RecordState, StaleRevisionError
from livestock_vision.errors import InputError
from livestock_vision.evaluation.uncertainty import compute_uncertainty
from livestock_vision.inference.pipeline import predict_sources
from livestock_vision.inference.predictor import load
from livestock_vision.inference.sources import InputSource
from livestock_vision.labeling.project import ImageEntry, LabelingProject, MissingRecordState
from livestock_vision.structures.instances import Instances

logger = logging.getLogger(__name__)

# Detections down to this fraction of the threshold also contribute to the uncertainty.
MIN_SCORE_FRACTION = 1 / 3


def generate_proposals(project: LabelingProject, checkpoint_path: str | Path) -> None:
    """Pre-label the unlabeled images, and replace the unedited proposals of other checkpoints.

    Each proposal is saved immediately, so a second call resumes an interrupted one.
    """
    predictor = load(checkpoint_path)
    checkpoint_digest = compute_checkpoint_digest(checkpoint_path)
    for class_name in predictor.names:
        project.add_class(class_name)
    images = [image for image in project.images.values() if _needs_proposal(project, image, checkpoint_digest)]
    if not images:
        return
    revisions = [project.store.get_revision(image.name) for image in images]

    logger.info("Pre-labeling %d images with %s", len(images), checkpoint_path)
    sources = [InputSource(image.path, image.name) for image in images]
    try:
        results = predict_sources(predictor, sources, MIN_SCORE_FRACTION * predictor.threshold)
    except InputError as error:
        # When pre-labeling resumes, only unreadable images may remain.
        logger.warning("%s", error)
        return

    model_name = format_model_name(predictor.metadata.network, checkpoint_digest)
    for image, revision, result in zip(images, revisions, results, strict=True):
        if result.predictions is None:
            continue
        record = _build_proposal(result.predictions, predictor.threshold, model_name, checkpoint_digest)
        with suppress(StaleRevisionError):  # The image was labeled concurrently.
            project.save_record(image, record, revision)


def compute_checkpoint_digest(checkpoint_path: str | Path) -> str:
    """Return a hash of a checkpoint, or of an export's manifest."""
    with find_checkpoint(checkpoint_path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def format_model_name(network: str, checkpoint_digest: str) -> str:
    """Return the name that identifies a model in the labels that it generates."""
    return f"{network} {checkpoint_digest[:8]}"


def select_detections(predictions: Instances, threshold: float) -> Instances:
    """Return the predictions that become labels: those that reach `threshold` and have a mask."""
    return predictions[(predictions.scores >= threshold) & (predictions.areas > 0)]


def _needs_proposal(project: LabelingProject, image: ImageEntry, checkpoint_digest: str) -> bool:
    if image.state == RecordState.PROPOSED and not image.external_sample:
        return project.store.read_stored_record(image.name).proposed_by != checkpoint_digest
    return image.state == MissingRecordState.NEW and not image.external_error


def _build_proposal(
    predictions: Instances, threshold: float, model_name: str, checkpoint_digest: str
) -> AnnotationRecord:
    detections = select_detections(predictions, threshold)
    annotations = [
        Annotation(name, mask, model=model_name, score=round(score, 3))
        for name, mask, score in zip(detections.class_names, detections.masks, detections.scores.tolist(), strict=True)
    ]
    uncertainty = compute_uncertainty(predictions.scores, threshold)
    return AnnotationRecord(detections.size, RecordState.PROPOSED, annotations, uncertainty, checkpoint_digest)
