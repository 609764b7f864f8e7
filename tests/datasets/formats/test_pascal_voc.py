import pytest

from tests.support.annotation_files import IMAGE, RECTANGLE, create_dataset, write_text_file


def make_object(name, box, extra=""):
    corners = "".join(
        f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    return f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object>"


def make_document(*objects, size=(40, 60)):
    size_element = f"<size><height>{size[0]}</height><width>{size[1]}</width></size>"
    return f"<annotation><filename>old name.jpg</filename>{size_element}{''.join(objects)}</annotation>"


@pytest.mark.parametrize(("encoding", "size"), [("utf-8", (40, 60)), ("utf-16", (0, 0))])
def test_boxes_and_polygons(tmp_path, encoding, size):
    part = make_object("head", (1, 1, 2, 2)).replace("object>", "part>")
    vertices = "".join(
        f"<{'xy'[index % 2]}{index // 2 + 1}>{value}</{'xy'[index % 2]}{index // 2 + 1}>"
        for index, value in enumerate(RECTANGLE)
    )
    objects = (
        make_object("Kälber", (1, 2, "30,5", 20), part),
        make_object("pig", (9, 9, 31, 21), f"<polygon>{vertices}</polygon>"),
    )
    write_text_file(tmp_path / "Annotations/a.xml", make_document(*objects, size=size), encoding)
    dataset = create_dataset(tmp_path, {"JPEGImages/a.jpg": IMAGE, "camera.xml": "<settings><unclosed>"})
    instances = dataset.samples[0].instances
    assert (dataset.format, instances.class_names, dataset.problems) == ("pascal_voc", ["Kälber", "pig"], [])
    assert instances.boxes.tolist() == [[1, 2, 30.5, 20], [10, 10, 30, 20]]
    assert instances.areas.tolist() == [0, 200]


def test_boxes_name_the_classes_of_masks(tmp_path):
    files = {
        "JPEGImages/a.jpg": IMAGE,
        "Annotations/a.xml": make_document(make_object("sheep", (12, 0, 22, 10)), make_object("cow", (0, 0, 10, 10))),
        "SegmentationObject/a.png": (1, 2, 3),
        "SegmentationClass/a.png": (10, 17, 17),
    }
    dataset = create_dataset(tmp_path, files)
    assert dataset.samples[0].instances.class_names == ["cow", "sheep", "sheep"]
    assert dataset.has_masks
    assert not dataset.problems
