import re
from pathlib import Path

import pytest

from livestock_vision.errors import InputError
from livestock_vision.utils.csv_tables import read_csv_table


def read_table(text):
    Path("table.csv").write_text(text)
    return read_csv_table(Path("table.csv"), re.compile("source"))


@pytest.mark.parametrize(
    "rows",
    [
        'a,148,"lame\nb,139,ok\n',
        'a,148,"lame',
        'a,148,"lame\nb,139,"sore\nc,139,ok\n',
        'a,148,"lame\nb,139,scar of 2"\n',
        '"a,148\nb,139\n"c",140\n',
        'a,"148,\nb,139,2"\n',
        pytest.param('a,148,"lame\n' + "b,139,ok\n" * 20_000, id="above the field size limit"),
    ],
)
def test_unclosed_quote_is_reported_with_its_line(rows):
    with pytest.raises(InputError, match=r"line 4\b") as error:
        read_table(f"Title\nsource,height,note\nz,150,\n{rows}")
    assert "quote" in str(error.value)


def test_multiline_cells_and_stray_quotes_are_text():
    table = read_table('source,note,height\na,"lame,\nleft, hind",148\n\nsource,note,height\nb,"Bay" is 2" taller,139')
    assert table.rows == [(2, ["a", "lame,\nleft, hind", "148"]), (6, ["b", 'Bay is 2" taller', "139"])]
