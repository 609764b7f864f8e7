import json

import pytest

from livestock_vision.evaluation.matching import MatchRecord, match_instances
from tests.support.evaluation import make_squares
from tests.support.shapes import make_instances


@pytest.mark.parametrize("detection_count", [0, 2])
def test_match_record_round_trips_with_stored_keys(detection_count):
    predictions = make_squares([(0, 1), (40, 40)], [0, 1], [0.9, 0.3])[:detection_count]
    record = match_instances(predictions, make_squares([(0, 0)], [0]))
    record.image_name, record.fingerprint = "pen.jpg", "abc"
    fields = json.loads(json.dumps(record.to_dict()))
    assert list(fields) == [
        "image",
        "scores",
        "classes",
        "mask_outcomes",
        "box_outcomes",
        "class_count",
        "true_classes",
        "true_counts",
        "true_pixels",
        "pixel_changes",
        "photo",
    ]
    assert (fields["image"], fields["photo"]) == ("pen.jpg", "abc")
    restored = MatchRecord.from_dict(fields)
    assert restored.to_dict() == fields
    assert restored.pixel_changes.shape == record.pixel_changes.shape


def test_dense_record_of_released_version_is_migrated():
    record = match_instances(make_squares([(0, 1)], [0], [0.9]), make_squares([(0, 0), (40, 40)], [2, 2]))
    fields = record.to_dict()
    dense_fields = {key: value for key, value in fields.items() if key not in ("class_count", "true_classes")}
    dense_fields["true_counts"] = [[0, 0, count] for (count,) in fields["true_counts"]]
    dense_fields["true_pixels"] = [0, 0, *fields["true_pixels"]]
    restored = MatchRecord.from_dict(dense_fields)
    assert restored.to_dict() == fields
    assert restored.target_pixel_counts.tolist() == dense_fields["true_pixels"]


def test_match_instances_rejects_different_image_sizes():
    with pytest.raises(ValueError, match="same image size"):
        match_instances(make_instances([], (10, 10)), make_instances([], (10, 20)))
