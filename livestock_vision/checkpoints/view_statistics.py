"""The schema of the statistics that view checks compare an image with."""

import base64
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

_STORED_DTYPE = "<f2"
_CONFIG = ConfigDict(extra="forbid", defer_build=True)

Range = Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)]


class EmbeddingDistribution(BaseModel):
    """The distribution of the training animals' unit-length embeddings in one feature map.

    Attributes:
        channels: The length of an embedding.
        parameters: A matrix of `channels` columns, as base64 of little-endian float16. Its rows are the mean, the
            standard deviation, and the principal components of the standardized embeddings.
        weight: The factor on the logarithm of an embedding's residual, in its novelty score.
    """

    model_config = _CONFIG

    channels: int = Field(gt=0)
    parameters: str
    weight: FiniteFloat = 1.0

    @classmethod
    def from_matrix(cls, matrix: NDArray[Any]) -> Self:
        parameters = base64.b64encode(matrix.astype(_STORED_DTYPE).tobytes()).decode()
        return cls(channels=matrix.shape[1], parameters=parameters)

    def decode_matrix(self) -> NDArray[np.float32]:
        values = np.frombuffer(base64.b64decode(self.parameters, validate=True), _STORED_DTYPE)
        return values.reshape(-1, self.channels).astype(np.float32)

    @model_validator(mode="after")
    def _validate_parameters(self) -> Self:
        matrix = self.decode_matrix()
        if len(matrix) < 2 or not np.isfinite(matrix).all() or (matrix[1] <= 0).any():
            raise ValueError("parameters must hold a finite mean and a positive standard deviation")
        return self


class NoveltyStatistics(BaseModel):
    """The reference of the status `unfamiliar`. It is valid only for the weights that it was computed with.

    Attributes:
        distributions: One for each of the network's embedding maps.
        size_slope: The expected change of a detection's score with the logarithm of its size.
        score_mean: The mean score of the training images.
        score_std: Their standard deviation.
        familiar_distance: An image is familiar whatever its score if the mean squared distance of its embeddings from
            the mean is below this.
    """

    model_config = _CONFIG

    distributions: list[EmbeddingDistribution] = Field(min_length=1)
    size_slope: FiniteFloat
    score_mean: FiniteFloat
    score_std: FiniteFloat = Field(gt=0)
    familiar_distance: FiniteFloat = 0.0


class ViewStatistics(BaseModel):
    """Statistics of the training images.

    Attributes:
        ranges: The 2nd and 98th percentile of each field of `ViewMeasures`.
        novelty: None if there were too few images, or if the weights have changed since the latest validation.
    """

    model_config = _CONFIG

    ranges: dict[str, Range] = Field(default_factory=dict)
    novelty: NoveltyStatistics | None = None
