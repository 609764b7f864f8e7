"""Segment Anything (Kirillov et al., 2023) and SAM 2 (Ravi et al., 2024), with reusable image embeddings."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
import transformers
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from livestock_vision.errors import InputError
from livestock_vision.media.images import ImageArray
from livestock_vision.networks.hardware import has_native_bf16, resolve_device
from livestock_vision.pretrained import DEFAULT_SAM
from livestock_vision.pretrained.sam2_encoder import Sam2Encoder
from livestock_vision.pretrained.transformers_model import TransformersModel
from livestock_vision.structures.masks import Mask

_CLASS_PREFIX_BY_MODEL_TYPE = {"sam": "Sam", "sam2": "Sam2", "sam2_video": "Sam2"}
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
_LOGIT_STRIDE = 4  # input pixels per cell of the mask logits
_MASK_PROMPT_LOGIT = 6  # the logit of a foreground cell when a binary mask is the prompt

MaskLogits = NDArray[np.float32]  # (256, 256) at the default input size, spanning SAM's input


class ImageEmbedding(NamedTuple):
    features: list[Tensor]  # each (1, C, h, w), from fine to coarse
    image_size: tuple[int, int]  # height and width of the original image


class MaskPrediction(NamedTuple):
    mask: Mask  # at the size of the original image
    predicted_iou: float  # SAM's estimate of the mask's quality
    logits: MaskLogits  # can be passed as `mask_logits` in a later prompt


class Sam:
    """Any SAM or SAM 2 model that transformers can load.

    Coordinates are in pixels of the original image, measured from its top left corner.

    Args:
        name: A repository id on the Hugging Face hub, or a directory.
        device: The default is a GPU if one is available.
        precision: "fp32" or "bf16". The default is bf16 if the device supports it natively.
        option: The command-line option that set `name`, for error messages.
        image_size: For SAM 2 only, an input size below the default of 1,024 pixels. It must be a multiple of 128,
            and is intended for an animal that fills the image.

    Attributes:
        name: The repository id or the directory's name. It is never a full path, because it is written to datasets.
        stretches_input: SAM 2 resizes each axis to the input size. SAM 1 keeps the aspect ratio and pads.
    """

    def __init__(
        self,
        name: str | Path = DEFAULT_SAM,
        device: str | None = None,
        precision: str | None = None,
        option: str = "--sam",
        image_size: int | None = None,
    ) -> None:
        files = TransformersModel(name, option)
        class_prefix = _CLASS_PREFIX_BY_MODEL_TYPE.get(str(files.model_type))
        if class_prefix is None:
            raise InputError(f"{option} {name} is not a SAM or SAM 2 model. Specify one such as {DEFAULT_SAM}.")
        is_sam2 = class_prefix == "Sam2"
        is_local = files.directory == Path(name).expanduser()
        self.directory = files.directory
        self.name = Path(name).name if is_local else str(name)
        self.device = resolve_device(device)
        self.precision = precision or ("bf16" if has_native_bf16(self.device) else "fp32")
        self.stretches_input = is_sam2

        self._dtype = _DTYPES[self.precision]
        self._processor = files.load_processor(getattr(transformers, f"{class_prefix}ImageProcessor"))
        self._model = files.load_model(getattr(transformers, f"{class_prefix}Model")).to(self.device)
        if image_size and is_sam2:
            self._set_input_size(image_size)
        self._input_size = self._model.config.prompt_encoder_config.image_size
        self._positional_embeddings = self._to_decoder_input(self._model.get_image_wide_positional_embeddings())
        # The prompt encoder stays in fp32, because bf16 cannot distinguish coordinate 256 from 257.
        self._model.vision_encoder.to(self._dtype)
        self._model.mask_decoder.to(self._dtype)
        self._encode_image = Sam2Encoder(self._model) if is_sam2 else self._model.get_image_embeddings

    def _set_input_size(self, input_size: int) -> None:
        """Override the settings that fix SAM 2's input size. Its weights do not depend on the size."""
        self._processor.size = type(self._processor.size)(height=input_size, width=input_size)
        self._model.config.prompt_encoder_config.image_size = input_size
        self._model.prompt_encoder.input_image_size = input_size
        self._model.prompt_encoder.image_embedding_size = (input_size // 16, input_size // 16)

    @torch.inference_mode()
    def embed_image(self, image: ImageArray, before_layer: Callable[[], None] = lambda: None) -> ImageEmbedding:
        """Run the image encoder, which is most of the cost.

        Args:
            image: (H, W, 3) RGB.
            before_layer: Called before each layer. It can block to pause the encoder, or raise to cancel it.
        """
        channels_first = torch.tensor(image).permute(2, 0, 1)
        inputs = self._processor(images=channels_first, input_data_format="channels_first", return_tensors="pt")
        with ExitStack() as hooks:
            for layer in self._model.vision_encoder.modules():
                hooks.enter_context(layer.register_forward_pre_hook(lambda *_: before_layer()))
            output = self._encode_image(inputs["pixel_values"].to(self.device, self._dtype))
        feature_maps = output if isinstance(output, list) else [output]  # SAM 1 returns a single tensor
        features = [self._to_decoder_input(feature_map) for feature_map in feature_maps]
        return ImageEmbedding(features, (image.shape[0], image.shape[1]))

    def predict_mask(
        self,
        embedding: ImageEmbedding,
        positive_points: ArrayLike = (),
        negative_points: ArrayLike = (),
        box: ArrayLike | None = None,
        mask_logits: MaskLogits | None = None,
    ) -> MaskPrediction:
        """Predict the best mask for a prompt.

        Args:
            embedding: The result of `embed_image`.
            positive_points: (N, 2) x, y coordinates on the object.
            negative_points: (M, 2) x, y coordinates outside the object.
            box: x1, y1, x2, y2 around the object.
            mask_logits: The `logits` of the prediction that the points correct.
        """
        logits, predicted_iou = self._decode_best_mask(embedding, positive_points, negative_points, box, mask_logits)
        return MaskPrediction(self._upsample_mask(logits, embedding.image_size), predicted_iou, logits)

    def predict_mask_logits(
        self,
        embedding: ImageEmbedding,
        positive_points: ArrayLike = (),
        negative_points: ArrayLike = (),
        box: ArrayLike | None = None,
        mask_logits: MaskLogits | None = None,
    ) -> MaskLogits:
        """Return the `logits` of `predict_mask`, without upsampling the mask."""
        logits, _ = self._decode_best_mask(embedding, positive_points, negative_points, box, mask_logits)
        return logits

    def predict_candidate_masks(
        self,
        embedding: ImageEmbedding,
        positive_points: ArrayLike = (),
        negative_points: ArrayLike = (),
        box: ArrayLike | None = None,
        mask_logits: MaskLogits | None = None,
    ) -> list[MaskPrediction]:
        """Predict three masks for an ambiguous prompt, such as an ear, a pig and a group of pigs.

        The arguments are those of `predict_mask`. The result is sorted by descending `predicted_iou`.
        """
        all_logits, predicted_ious = self._decode_masks(
            embedding, positive_points, negative_points, box, mask_logits, multimask_output=True
        )
        predictions = [
            MaskPrediction(self._upsample_mask(logits, embedding.image_size), predicted_iou, logits)
            for logits, predicted_iou in zip(all_logits, predicted_ious, strict=True)
        ]
        return sorted(predictions, key=lambda prediction: -prediction.predicted_iou)

    def convert_mask_to_logits(self, mask: Mask) -> MaskLogits:
        """Convert a binary mask to a `mask_logits` prompt."""
        cells_per_pixel = self._compute_input_scale((mask.height, mask.width)) / _LOGIT_STRIDE
        width, height = np.maximum(np.rint(cells_per_pixel * (mask.width, mask.height)), 1).astype(int).tolist()
        grid_size = self._input_size // _LOGIT_STRIDE
        coverage = np.zeros((grid_size, grid_size), np.float32)
        mask_image = mask.dense().view(np.uint8) * 255
        coverage[:height, :width] = cv2.resize(mask_image, (width, height), interpolation=cv2.INTER_AREA)
        return ((coverage / 255 - 0.5) * 2 * _MASK_PROMPT_LOGIT).astype(np.float32)

    def _decode_best_mask(
        self,
        embedding: ImageEmbedding,
        positive_points: ArrayLike,
        negative_points: ArrayLike,
        box: ArrayLike | None,
        mask_logits: MaskLogits | None,
    ) -> tuple[MaskLogits, float]:
        point_count = (np.size(positive_points) + np.size(negative_points)) // 2
        is_ambiguous = point_count == 1 and box is None and mask_logits is None
        all_logits, predicted_ious = self._decode_masks(
            embedding, positive_points, negative_points, box, mask_logits, multimask_output=is_ambiguous
        )
        best_index = int(np.argmax(predicted_ious))
        return all_logits[best_index], predicted_ious[best_index]

    @torch.inference_mode()
    def _decode_masks(
        self,
        embedding: ImageEmbedding,
        positive_points: ArrayLike,
        negative_points: ArrayLike,
        box: ArrayLike | None,
        mask_logits: MaskLogits | None,
        multimask_output: bool,
    ) -> tuple[NDArray[np.float32], list[float]]:
        """Return the (M, h, w) logits and the M predicted IoUs, where M is 3 if `multimask_output` and otherwise 1."""
        positives = self._to_input_coordinates(positive_points, embedding.image_size)
        negatives = self._to_input_coordinates(negative_points, embedding.image_size)
        point_labels = [1] * len(positives) + [0] * len(negatives)
        if box is None and not point_labels:
            raise ValueError("A prompt requires at least one point or a box.")
        sparse_embeddings, dense_embeddings = self._model.prompt_encoder(
            input_points=torch.cat([positives, negatives])[None, None] if point_labels else None,
            input_labels=torch.tensor([[point_labels]], device=self.device) if point_labels else None,
            input_boxes=None if box is None else self._to_input_coordinates(box, embedding.image_size).reshape(1, 1, 4),
            input_masks=None if mask_logits is None else torch.tensor(mask_logits, device=self.device)[None, None],
        )
        *fine_features, coarse_features = embedding.features
        sam2_inputs = {"high_resolution_features": fine_features} if fine_features else {}
        logits, predicted_ious, *_ = self._model.mask_decoder(
            image_embeddings=coarse_features,
            image_positional_embeddings=self._positional_embeddings,
            sparse_prompt_embeddings=sparse_embeddings.to(self._dtype),
            dense_prompt_embeddings=self._to_decoder_input(dense_embeddings),
            multimask_output=multimask_output,
            **sam2_inputs,
        )
        return logits[0, 0].float().cpu().numpy(), predicted_ious[0, 0].float().clamp(0, 1).tolist()

    def _to_input_coordinates(self, points: ArrayLike, image_size: tuple[int, int]) -> Tensor:
        # The prompt encoder treats coordinates as pixel indices, and adds half a pixel.
        coordinates = np.reshape(points, (-1, 2)) * self._compute_input_scale(image_size) - 0.5
        return torch.tensor(coordinates, dtype=torch.float32, device=self.device)

    def _to_decoder_input(self, feature_map: Tensor) -> Tensor:
        # The decoder flattens a feature map to a token sequence, which needs no copy if it is channels-last.
        return feature_map.to(self._dtype).contiguous(memory_format=torch.channels_last)

    def _compute_input_scale(self, image_size: tuple[int, int]) -> NDArray[np.float64]:
        """Return the x and y factors from pixels of the original image to pixels of SAM's input."""
        lengths = np.array(image_size[::-1])
        if self.stretches_input:
            return self._input_size / lengths
        return np.floor(lengths * self._input_size / max(image_size) + 0.5) / lengths

    def _upsample_mask(self, logits: MaskLogits, image_size: tuple[int, int]) -> Mask:
        """Upsample only the bounding box of the mask, so that the cost depends on the object size."""
        height, width = image_size
        cells_per_pixel = self._compute_input_scale(image_size) / _LOGIT_STRIDE
        x, y, column_count, row_count = cv2.boundingRect((logits > 0).view(np.uint8))
        top_left = np.floor((np.array([x, y]) - 0.5) / cells_per_pixel)
        bottom_right = np.ceil((np.array([x + column_count, y + row_count]) + 0.5) / cells_per_pixel)
        left, top = top_left.clip(0, (width, height)).astype(int).tolist()
        right, bottom = bottom_right.clip(0, (width, height)).astype(int).tolist()
        if not column_count or right <= left or bottom <= top:
            return Mask.empty(height, width)
        translation = (np.array([left, top]) + 0.5) * cells_per_pixel - 0.5
        crop_to_cells = np.column_stack([np.diag(cells_per_pixel), translation])
        crop = cv2.warpAffine(
            logits,
            crop_to_cells,
            (right - left, bottom - top),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return Mask.from_crop(crop > 0, left, top, height, width)
