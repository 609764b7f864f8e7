import csv
from pathlib import Path

import numpy as np
import pytest

from livestock_vision.errors import InputError
from livestock_vision.measurement.ground_truth import read_ground_truth
from livestock_vision.measurement.scale import read_scales

TABLE_PATH = Path("table.csv")
SOURCE_PATHS = {name: Path(name) for name in ("a", "b", "a, b", "é;1", '"c"')}
ROD_HEADER = "source;x1;y1;x2;y2;rod_cm\n"


def read_tape_values(text):
    if text is not None:
        TABLE_PATH.write_text(text)
    return read_ground_truth(TABLE_PATH, SOURCE_PATHS, "horse", "cm")[0]


def read_scale(text):
    TABLE_PATH.write_text(text)
    return read_scales(TABLE_PATH, SOURCE_PATHS)[0]["a"]


def test_read_source_table_supports_csv_dialects_and_encodings():
    rng = np.random.default_rng(0)
    for _ in range(40):
        expected = {source: {"body_length": round(rng.uniform(50, 200), 1)} for source in ("a, b", "é;1", '"c"')}
        delimiter = str(rng.choice(list(",;\t")))
        decimal_separator = str(rng.choice(list(".,")))
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])
        line_terminator = str(rng.choice(["\n", "\r\n", "\r"]))
        preamble_rows = [["Source of these: Li, 2027"], []][: rng.integers(3)]
        with TABLE_PATH.open("w", encoding=encoding, newline="") as file:
            writer = csv.writer(file, delimiter=delimiter, lineterminator=line_terminator)
            writer.writerows(preamble_rows)
            writer.writerow(["Body Length", "source"])
            for source, values in expected.items():
                writer.writerow([str(values["body_length"]).replace(".", decimal_separator), source])
        assert read_tape_values(None) == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("source,body_length (m),croup_height_cm\na,1.5,150", "in cm"),
        ("source,body_length (px)\na,150", "in cm"),
        ("source,body_length\n,in\na,60", "Enter it in cm"),
        ("source,Weight (lb)\na,900", "in kg"),
        ("source,body_length\na,150 kg", "in cm"),
        ("source,body_length\na,150\na,151", "two rows for a, in lines 2 and 3"),
        ("source,body_length\na,14.2hh", "not a number"),
        ("source,body_length\na,.", "not a number"),
        ("source,body_length\na,150,5", "more cells"),
        ("source,withers_height\na,1.48", "line 2: the withers_height of a is 1.48; expected 30 to 240 cm"),
        ("source,withers_height\na,1480", "expected 30 to 240 cm"),
        ("source,withers_height,body_length\na,148,5", "body_length of a is 5"),
        ("source,withers_height,body_length,notes\na,148,50,151", "split a number"),
        ("source,withers_height,owner\na,148,5\nb,139,Li", "split a number"),
        ("source,withers_height,age\na,148,5,\nb,139,7", "split a number"),
        ("source,Hip height,Rump height\na,148,149", "duplicate croup_height"),
        ("source,animal,withers_height\na,1,148\nb,1,129", "both 129 and 148"),
    ],
)
def test_invalid_tape_table_is_rejected(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_tape_values(text)


@pytest.mark.parametrize(
    "text",
    [
        "source,withers_height,age,notes\na,148,5,lame",
        "source,withers_height,age\na,148,5,",
        "source,withers_height\n,(cm)\na,148\nb,150\nTotal,298",
        "source,withers_height,notes\na,148.0,5",
        'source,"Withers height, cm"\na,"148,000"',
        "source|Height at withers in cm\na|148 CM",
        "source,animal,withers_height\na,horse,148\nb,Horse,129",
    ],
)
def test_unambiguous_tape_value_is_read(text):
    assert read_tape_values(text)["a"] == {"withers_height": 148}


def test_header_aliases_are_read_and_unused_columns_are_named(caplog):
    header = "Source,Hip height (cm),Chest girth [cm],Live weight (kg),Cannon girth (cm),Owner"
    values = read_tape_values(f'{header}\na,148,190,"1,050",20,Li')
    assert values == {"a": {"croup_height": 148, "heart_girth": 190, "weight_kg": 1050}}
    assert "not used: Cannon girth (cm), Owner." in caplog.text


@pytest.mark.parametrize(
    ("cells", "expected_y2"),
    [
        ("60;600;60;1 300", 1300),
        ("60;600;60;1\N{NARROW NO-BREAK SPACE}300", 1300),
        ("60;600;60;1'300", 1300),
        ("60;600;60;1,300.5", 1300.5),
        ("60;600;60;1.300,5", 1300.5),
        ("60.5;600;60;1,300", 1300),
        ("60,5;600;60;1.300", 1300),
        ("60;600,125;60;1,300", 1.3),
    ],
)
def test_digit_grouping_is_read_if_unambiguous(cells, expected_y2):
    assert read_scale(f"{ROD_HEADER}a;{cells};100").rod[3] == expected_y2


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('source,x1,y1,x2,y2,rod_cm\na,60,600,60,"1,300",100', "line 2: the y2 of a is 1,300, which is ambiguous"),
        (f"{ROD_HEADER}a;60;600;60;1.300;100", "ambiguous"),
        (f"{ROD_HEADER}a;60,5;600.5;60;1.300;100", "ambiguous"),
        (f"{ROD_HEADER}a;60;600;60;1,30,0;100", "not a number"),
        ("source,cm_per_px,camera\na,1,25", "as in 1,25"),
        ("source,marker_cm,note\na,20,5", "as in 20,5"),
        ("source,x1,y1,x2,y2,rod_cm,note\na,60,600,60,1,300,100", "split a number"),
    ],
)
def test_ambiguous_scale_is_rejected(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_scale(text)


def test_header_unit_can_be_part_of_column_name():
    scale = read_scale("Source,X1 (px),y1,x2,y2,Rod (cm),cm per px,Owner\na,1,2,3,40,50,,Li\n,,,,,,,see over\n")
    assert (scale.rod, scale.rod_cm) == ([1, 2, 3, 40], 50)
    assert read_scale("source;cm_per_px\na;1,250").cm_per_px == 1.25
