from livestock_vision.utils.plurals import format_quantity


def test_only_one_is_singular():
    assert [format_quantity(count, "image") for count in (0, 1, 2)] == ["0 images", "1 image", "2 images"]
    assert [format_quantity(count, "class") for count in (1, 2)] == ["1 class", "2 classes"]
