"""The schema of the image and animal sizes that a model was trained on."""

from pydantic import BaseModel, ConfigDict, Field

# Sizes within this ratio of each other are covered by the scale augmentation.
MIN_SCALE_RATIO = 1.5


class TrainingScale(BaseModel):
    """The sizes that decide whether an image is tiled. The defaults stand in for a model that stores none.

    Attributes:
        source_size: The long side that 95% of the training image files do not exceed, in their pixels.
        instance_size: The median square root of a mask's area, as a fraction of the long side of the network's input.
        tile_size: The side of the training crops, in the pixels of the files. None if entire images were used.
    """

    model_config = ConfigDict(extra="forbid", defer_build=True)

    source_size: int = Field(default=640, gt=0)
    instance_size: float = Field(default=0.14, gt=0, le=1)
    tile_size: int | None = Field(default=None, gt=0)
