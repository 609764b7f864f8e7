"""The inputs and results of the prediction pipeline."""

from dataclasses import dataclass
from enum import StrEnum

from livestock_vision.inference.sources import InputSource
from livestock_vision.inference.tiling import TileOption
from livestock_vision.media.images import ImageArray
from livestock_vision.structures.instances import Instances


class FrameStatus(StrEnum):
    """The values of the `status` column of `counts.csv`."""

    OK = "ok"
    OFFLINE = "offline"
    BLACK = "black"
    BLANK = "blank"
    FROZEN = "frozen"
    MISFIT = "misfit"
    UNREADABLE = "unreadable"
    DARK = "dark"
    OVEREXPOSED = "overexposed"
    BLURRED = "blurred"
    OCCLUDED = "occluded"
    MOVED = "moved"
    CORRUPT = "corrupt"
    UNFAMILIAR = "unfamiliar"


@dataclass(frozen=True)
class StillImage:
    """An image file, which a worker thread decodes."""


@dataclass(frozen=True)
class SkippedVideo:
    """A video that was rejected or failed before its first frame."""


@dataclass(frozen=True)
class VideoFrame:
    index: int
    time_s: float  # the video's timestamp
    image: ImageArray | None  # None where decoding failed
    fps: float  # after the frame stride
    is_corrupt: bool = False  # decoded from damaged data


@dataclass(frozen=True)
class LiveFrame:
    """A frame of a camera."""

    index: int  # among all frames received since the command started
    time_s: float  # since the command connected
    image: ImageArray | None  # None while the camera is offline
    dropped_count: int  # since the previous frame
    is_corrupt: bool = False


@dataclass(frozen=True)
class FrameResult:
    """The predictions for one image or frame, or the reason that there are none."""

    source: InputSource
    frame: StillImage | SkippedVideo | VideoFrame | LiveFrame
    status: FrameStatus = FrameStatus.OK
    error: str = ""  # a predicate that follows the source's name, such as "does not exist."
    predictions: Instances | None = None
    # Only for a `StillImage`. The overlay of a frame depends on earlier frames, so it is rendered later.
    overlay: ImageArray | None = None
    tile: TileOption | None = None  # of a frame's stream; None selects the predictor's
