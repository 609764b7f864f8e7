"""The messages about a model or a source whose counts are not reliable."""

from collections.abc import Mapping

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.counting.gate_reliability import TRACKING_REMEDIES, GateIssues
from livestock_vision.counting.gate_visibility import EMPTY_LANE_STATUSES
from livestock_vision.inference.frames import FrameStatus

MIN_VALIDATION_AP = 0.1
MIN_REJECTED_FRACTION = 0.05  # of the frames of a source that fails; a long recording always has a few

_VALIDATE_COMMAND = "`livestock validate --ckpt_path RUN --update true`"
_FINE_TUNING_REMEDY = "fine-tune the model on such images."
# The statuses of a frame that has a `raw_count` but no `count`.
STATUS_REMEDIES: dict[str, str] = {
    FrameStatus.DARK: f"Add light, or {_FINE_TUNING_REMEDY}",
    FrameStatus.OVEREXPOSED: f"Lower the exposure, or {_FINE_TUNING_REMEDY}",
    FrameStatus.BLURRED: "Clean and focus the lens.",
    FrameStatus.OCCLUDED: "Clear the view.",
    FrameStatus.UNFAMILIAR: f"Check --ckpt_path, or {_FINE_TUNING_REMEDY}",
    FrameStatus.MOVED: "Turn the camera back. To keep its position, redraw the zones or add --accept_position true.",
    FrameStatus.CORRUPT: "Copy the file again, or check the camera's storage and network.",
}


def describe_model_issue(metadata: CheckpointMetadata) -> str:
    """Return why the model's counts are doubtful or have no interval, or "" if there is no such reason."""
    if metadata.validation_ap is None:
        return (
            "The model was never validated, so the accuracy of its counts is unknown, and they have no interval. "
            f"Run {_VALIDATE_COMMAND}."
        )
    if metadata.validation_ap < MIN_VALIDATION_AP:
        return (
            f"The model's validation mask AP is {metadata.validation_ap:.3f}, below {MIN_VALIDATION_AP}, so its counts "
            "are unreliable. Train it for longer, or on more images."
        )
    if metadata.count_calibration is None:
        return f"The model has no count calibration, so count_low and count_high are empty. Run {_VALIDATE_COMMAND}."
    return ""


def describe_image_error(status: FrameStatus) -> str:
    """Return the predicate that follows the name of an image without a count."""
    return f"is {status}. {STATUS_REMEDIES.get(status, '')}".rstrip()


def describe_stream_error(
    status_counts: Mapping[FrameStatus, int], gate_issues: GateIssues, *, is_live: bool, has_gates: bool
) -> str:
    """Return the predicate that follows the name of a video or camera that failed, or "" if it did not fail."""
    sentences = []
    rejected_statuses = [status for status in status_counts if status in STATUS_REMEDIES]
    gate_reasons = {reason for periods in gate_issues.values() for reason in periods}
    exempt_statuses = set(EMPTY_LANE_STATUSES) - gate_reasons if has_gates else set()
    rejected_count = sum(status_counts[status] for status in rejected_statuses if status not in exempt_statuses)
    is_damaged_file = not is_live and FrameStatus.CORRUPT in status_counts
    is_often_rejected = rejected_count >= MIN_REJECTED_FRACTION * sum(status_counts.values())
    if status_counts.get(FrameStatus.OK) and not is_often_rejected and not is_damaged_file:
        rejected_statuses = []
    if not status_counts.get(FrameStatus.OK):
        sentences.append(f"was {' or '.join(status_counts)} throughout.")
    elif rejected_statuses:
        frame_counts = ", ".join(f"{status_counts[status]} {status}" for status in rejected_statuses)
        sentences.append(f"has frames without a count: {frame_counts}, of {sum(status_counts.values())}.")
    sentences += [STATUS_REMEDIES[status] for status in rejected_statuses]
    for gate_name, periods in gate_issues.items():
        if remedies := [TRACKING_REMEDIES[reason] for reason in periods if reason in TRACKING_REMEDIES]:
            sentences += [f"{'It ' if sentences else ''}has an unreliable total at gate '{gate_name}'.", *remedies]
    return " ".join(sentences)
