import pytest
from PIL import Image

from livestock_vision.datasets.readers import NoAnnotationsError
from livestock_vision.datasets.validation import PointLabelsError, read_dataset, require_usable_dataset
from livestock_vision.errors import InputError


@pytest.fixture
def read_table(tmp_path):
    for name in ("a.png", "b.png"):
        Image.new("RGB", (1400, 20)).save(tmp_path / name)

    def write_and_read(text):
        (tmp_path / "points.csv").write_text(text, encoding="utf-8", newline="")
        return read_dataset(tmp_path)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        "source,x,y\na.png,1300.5,4\nb.png,,\na.png,7.125,20\n",
        "\ufeffDrone survey\r\n\r\nY (px);File name;X (px)\r\n4;a.png;1300,5\r\n;;\r\n20;./a.png;7\r\n;b.png;\r\n",
        'id,image,x,y\n1,a,"1,300.5",4\n2,a,7,20\n3,b\n',
    ],
)
def test_read_points_and_empty_image(read_table, text):
    dataset = read_table(text)

    occupied_sample, empty_sample = dataset.samples
    assert (dataset.format, dataset.problems, list(dataset.classes)) == ("points", [], ["animal"])
    assert occupied_sample.instances.boxes.tolist() == [[1300, 4, 1301, 5], [7, 19, 8, 20]]
    assert occupied_sample.is_point.all()
    assert len(empty_sample.instances) == 0


def test_read_classes_and_leave_unlisted_image_unlabeled(read_table):
    dataset = read_table("source,x,y,species\na.png,3,4,yak\na.png,9,4,buffalo\n")

    assert [sample.instances.class_names for sample in dataset.samples] == [["yak", "buffalo"]]
    assert [path.name for path in dataset.unlabeled_paths] == ["b.png"]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ('a.png,"1,300",4', "in line 2, the coordinate 1,300 is ambiguous"),
        ("a.png,1.300,4", "in line 2, the coordinate 1.300 is ambiguous"),
        ("a.png,3,5,4,5", "in line 2, the row has more cells"),
        ("a.png,3,", "in line 2, the coordinate '' is not a number"),
        (",3,4", "in line 2, the source is empty"),
        ("a.png,0.3,0.4", "fractions of the image"),
        ("a.png,3,400", "in line 2 is outside the 1400x20 image"),
        ("c.png,3,4", "the image is missing"),
    ],
)
def test_invalid_row_is_blocking_issue(read_table, row, expected):
    [issue] = read_table(f"source,x,y\n{row}\n").blocking_issues

    assert expected in issue.message


@pytest.mark.parametrize(
    ("header", "error"), [("source,x,y,width,height", InputError), ("source,x,y,keypoint,score", NoAnnotationsError)]
)
def test_boxes_and_keypoints_are_not_read_as_points(read_table, header, error):
    with pytest.raises(error):
        read_table(f"{header}\na.png,3,4,5,6\n")


def test_training_on_points_names_convert(read_table):
    with pytest.raises(PointLabelsError, match="livestock convert"):
        require_usable_dataset(read_table("source,x,y\na.png,3,4\n"), skip_unusable=False)
