import numpy as np
import pytest

from livestock_vision import Instances, Mask
from tests.support.shapes import make_instances


def test_instances_support_array_indexing():
    column_masks = np.eye(3)[:, None].repeat(2, axis=1)
    instances = make_instances(column_masks, (2, 3), [0, 1, 0], ("pig", "sow"), [0.9, 0.5, 0.85])
    assert instances[instances.scores > 0.8].boxes.tolist() == [[0, 0, 1, 2], [2, 0, 3, 2]]
    assert instances[-2].class_names == ["sow"]
    assert len(instances[[]]) == 0
    assert instances[:0].dense_masks().shape == (0, 2, 3)
    assert [len(instance) for instance in instances] == [1, 1, 1]
    assert repr(instances) == "Instances(2 pig, 1 sow in 3x2)"


@pytest.mark.parametrize(
    ("size", "classes", "message"),
    [((4, 5), [0], "image size"), ((4, 4), [1], "indices"), ((4, 4), [0, 0], "same length")],
)
def test_constructor_rejects_inconsistent_fields(size, classes, message):
    with pytest.raises(ValueError, match=message):
        Instances(size, [Mask.empty(4, 4)], classes, ["pig"])
