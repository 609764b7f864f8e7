"""The per-image routes. A request identifies an image by its id, never by a path."""

import time
from http import HTTPStatus

from fastapi import APIRouter, HTTPException, Response

from livestock_vision.labeling.embedding_worker import EmbeddingWorker
from livestock_vision.labeling.project import ImageEntry, LabelingProject
from livestock_vision.labeling.responses import build_jpeg_response, build_json_response
from livestock_vision.labeling.schemas import (
    PromptRequest,
    SaveRecordRequest,
    decode_mask,
    encode_mask,
    serialize_image,
    serialize_record,
)
from livestock_vision.pretrained.prompts import correct_mask_locally, predict_prompt_masks

PREFETCH_IMAGE_COUNT = 20


def build_image_router(project: LabelingProject, worker: EmbeddingWorker) -> APIRouter:
    router = APIRouter(prefix="/api/images/{image_id}")

    def get_image(image_id: str) -> ImageEntry:
        if image_id not in project.images:
            message = "The server has no such image. Check that it was started on the same dataset directory."
            raise HTTPException(HTTPStatus.NOT_FOUND, message)
        return project.images[image_id]

    @router.get("/record")
    def load_record(image_id: str) -> Response:
        image = get_image(image_id)
        with worker.pause():
            record, revision = project.load_record(image)
            worker.set_prefetch_queue([image, *project.list_upcoming_images(image, PREFETCH_IMAGE_COUNT)])
            content = serialize_record(record) | {
                "revision": revision,
                "image": serialize_image(image),
                "classes": project.classes,
                "externalError": "" if revision else image.external_error,
                "isEmbeddingReady": worker.get_cached_embedding(image) is not None,
            }
            return build_json_response(content)

    @router.put("/record")
    def save_record(image_id: str, request: SaveRecordRequest) -> Response:
        image = get_image(image_id)
        with worker.pause():
            revision = project.save_record(image, request.to_record(image.read_size()), request.revision)
        return build_json_response({"revision": revision, "image": serialize_image(image)})

    @router.get("/changes")
    def list_changes(image_id: str, since: float) -> Response:
        """Return the image's revision, the classes, and the images modified since the `time` of an earlier response."""
        # A save holds this lock until the image's summary matches its new revision.
        with project.class_list.lock:
            content = {
                "time": time.time(),
                "revision": project.store.get_revision(get_image(image_id).name),
                "classes": project.classes,
                "images": [serialize_image(image) for image in project.images.values() if image.modified_time >= since],
            }
        return build_json_response(content)

    @router.get("/jpeg")
    def render_jpeg(image_id: str) -> Response:
        with worker.pause():
            return build_jpeg_response(get_image(image_id).read_pixels)

    @router.get("/size")
    def get_size(image_id: str) -> Response:
        height, width = get_image(image_id).read_size()
        return build_json_response({"height": height, "width": width})

    @router.get("/embedding-status")
    def poll_embedding(image_id: str) -> Response:
        embedding = worker.request_embedding(get_image(image_id))
        return build_json_response({"isEmbeddingReady": embedding is not None})

    @router.post("/prompt")
    def predict_masks(image_id: str, request: PromptRequest) -> Response:
        clicks = request.parse_clicks()
        embedding = worker.request_embedding(get_image(image_id))
        if embedding is None:
            return build_json_response({"isEmbeddingReady": False})
        with worker.pause():
            current_mask = decode_mask(request.mask, embedding.image_size)
            if request.is_local_correction and current_mask:
                pred_masks = [correct_mask_locally(worker.sam, embedding, clicks, current_mask)]
            else:
                pred_masks = predict_prompt_masks(worker.sam, embedding, clicks, request.box, current_mask)
            encoded_masks = [encode_mask(mask) for mask in pred_masks if mask.area]
            return build_json_response({"isEmbeddingReady": True, "masks": encoded_masks, "model": worker.sam.name})

    return router
