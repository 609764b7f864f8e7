"""The checks of a frame that depend on the earlier frames of its source."""

from livestock_vision.counting.camera_position import CameraPositionMonitor
from livestock_vision.counting.counter import CountSettings
from livestock_vision.counting.store import CountStore
from livestock_vision.inference.frames import FrameStatus
from livestock_vision.media.frame_quality import FrozenFrameDetector
from livestock_vision.media.images import ImageArray
from livestock_vision.structures.instances import Instances


class StreamChecks:
    """Assigns the statuses `moved` and `frozen` to the frames of one video or camera."""

    def __init__(self, source_name: str, settings: CountSettings, store: CountStore) -> None:
        self._threshold = settings.threshold
        self._checks_position = store.is_live or not settings.accept_position
        self._frozen_frame_detector = FrozenFrameDetector()
        self._position_monitor = CameraPositionMonitor(
            settings.zones,
            store.is_live,
            None if settings.accept_position else store.view_references.get(source_name),
            lambda reference: store.save_view_references({source_name: reference}),
        )

    def check_frame(self, image: ImageArray, predictions: Instances, time_s: float) -> FrameStatus:
        """Return the status of the next frame that has passed all other checks."""
        is_frozen = self._frozen_frame_detector.is_frozen(image, time_s)
        animal_boxes = predictions.boxes[predictions.scores >= self._threshold]
        if self._checks_position and self._position_monitor.has_moved(image, animal_boxes, time_s):
            return FrameStatus.MOVED
        return FrameStatus.FROZEN if is_frozen else FrameStatus.OK
