"""Recognition of a recorder's playback, which starts from the same frames on each connection."""

import zlib

from pydantic import BaseModel

from livestock_vision.media.images import ImageArray

# Consecutive duplicates are left out, since a live camera may also repeat a uniform or frozen frame.
FINGERPRINT_LENGTH = 3


class PlaybackPosition(BaseModel):
    """How far a stream was read from its latest new start. A live count stores it, to continue after a restart."""

    fingerprint: list[int] = []  # the checksums of the first distinct frames
    frame_count: int = 0


class ReplayFilter:
    """Rejects the frames of one connection that an earlier connection has delivered, and advances `position`."""

    def __init__(self, position: PlaybackPosition) -> None:
        self._position = position
        self._fingerprint: list[int] = []
        self._frame_count = 0
        self._has_new_frames = False

    @property
    def needs_image(self) -> bool:
        return len(self._fingerprint) < FINGERPRINT_LENGTH

    @property
    def is_replay(self) -> bool:
        """Whether the connection has so far only repeated an earlier one."""
        return not self.needs_image and not self._has_new_frames

    @property
    def is_complete_replay(self) -> bool:
        return self.is_replay and self._frame_count == self._position.frame_count

    def accept_frame(self, image: ImageArray | None) -> bool:
        """Return whether the next frame is new. `image` is required while `needs_image` is true."""
        self._frame_count += 1
        if image is not None and self.needs_image:
            checksum = zlib.crc32(image.tobytes())
            if checksum not in self._fingerprint[-1:]:
                self._fingerprint.append(checksum)
        if self._fingerprint != self._position.fingerprint[: len(self._fingerprint)]:
            self._position.fingerprint = list(self._fingerprint)
        elif self._frame_count <= self._position.frame_count:
            return len(self._position.fingerprint) == 1  # a constant image is not evidence of a recording
        self._position.frame_count = self._frame_count
        self._has_new_frames = True
        return True
