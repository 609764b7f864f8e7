"""The routes that edit the class list. A class name can contain any character, so it is sent in the body."""

from fastapi import APIRouter, Response

from livestock_vision.labeling.project import LabelingProject
from livestock_vision.labeling.responses import build_json_response
from livestock_vision.labeling.schemas import ClassRequest, RenameClassRequest


def build_class_router(project: LabelingProject) -> APIRouter:
    router = APIRouter(prefix="/api/classes")

    @router.post("")
    def add_class(request: ClassRequest) -> Response:
        class_name = project.add_class(request.class_name)
        project.class_list.save_changes()
        return build_json_response({"className": class_name, "classes": project.classes})

    @router.post("/usage")
    def count_annotations(request: ClassRequest) -> Response:
        annotation_counts = project.count_class_annotations(request.class_name)
        return build_json_response({"annotationCount": annotation_counts.total(), "imageCount": len(annotation_counts)})

    @router.post("/rename")
    def rename_class(request: RenameClassRequest) -> Response:
        class_name = project.rename_class(request.class_name, request.new_name, allow_merge=request.allow_merge)
        return build_json_response({"className": class_name, "classes": project.classes})

    @router.post("/remove")
    def remove_class(request: ClassRequest) -> Response:
        project.remove_class(request.class_name)
        return build_json_response({"classes": project.classes})

    return router
