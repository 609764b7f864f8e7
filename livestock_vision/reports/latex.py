"""LaTeX rendering of tables."""

import re
from collections.abc import Sequence

from livestock_vision.reports.tables import Table

_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "\N{MINUS SIGN}": "$-$",
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # At the start of a row, these would be parsed as arguments of the preceding \\.
        **{character: f"{{{character}}}" for character in "[]*"},
    }
)


def format_latex_table(table: Table) -> str:
    """Format `table` as a `tabular` environment that requires the booktabs package. All cells are escaped."""
    alignment = "l" + "r" * (len(table.columns) - 1)
    lines = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _format_row(table.columns),
        r"\midrule",
        *map(_format_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _format_row(cells: Sequence[object]) -> str:
    texts = [re.sub(r"[\s\x00-\x1f]+", " ", str(cell)) for cell in cells]
    return " & ".join(text.translate(_ESCAPES) for text in texts) + r" \\"
