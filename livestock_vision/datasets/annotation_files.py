"""Readers for the XML and CSV files of annotation formats, and for the file prefixes that identify them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from livestock_vision.utils.csv_tables import read_csv_table, to_snake_case
from livestock_vision.utils.text import UnreadableFileError, read_text

_PREFIX_BYTES = 16_384
_XML_COMMENT_PATTERN = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_XML_TAG_PATTERN = re.compile(r"<([A-Za-z_][\w.:-]*)")


def read_prefix(path: Path) -> str:
    """Return the first kilobytes of a file as text, or an empty string if it cannot be read."""
    if not path.is_file():  # Opening a named pipe would block.
        return ""
    try:
        with path.open("rb") as file:
            content = file.read(_PREFIX_BYTES)
    except OSError:
        return ""
    return content.decode(json.detect_encoding(content), "replace")


def read_xml_root_tag(path: Path) -> str | None:
    """Return the first tag of an XML file, without parsing the file."""
    match = _XML_TAG_PATTERN.search(_XML_COMMENT_PATTERN.sub("", read_prefix(path)))
    return match[1] if match else None


def read_xml(path: Path) -> Element:
    """Parse an XML file. A document type declaration is rejected, so no entity is ever expanded or fetched."""

    def reject_doctype(*_: object) -> None:
        raise UnreadableFileError(path, "has a DOCTYPE declaration, which is not supported. Remove it.")

    tree_builder = TreeBuilder()
    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = reject_doctype
    parser.StartElementHandler = tree_builder.start
    parser.EndElementHandler = tree_builder.end
    parser.CharacterDataHandler = tree_builder.data
    try:
        parser.Parse(read_text(path).lstrip(), True)
    except expat.ExpatError as error:
        raise UnreadableFileError(path, f"is not valid XML ({error}). Fix the syntax, or export it again.") from None
    return tree_builder.close()


def read_csv_records(path: Path, header_pattern: re.Pattern[str]) -> Iterator[dict[str, str]]:
    """Yield the non-empty rows below the first line that matches `header_pattern`, by snake_case column name."""
    table = read_csv_table(path, header_pattern)
    columns = [to_snake_case(title) for title in table.titles]
    for row in table.rows:
        yield dict.fromkeys(columns, "") | dict(zip(columns, row.cells, strict=False))
