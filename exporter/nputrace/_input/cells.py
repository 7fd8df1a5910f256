"""Rows of tables whose writers never quote, so that one column's text may hold the delimiter.

Such tables have banners and footers that matter, so their readers take them line by line.
"""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress

from nputrace._input.spreadsheets import number_cleaners

DELIMITERS = ";\t,|"
_PADDING = " \u00a0"


def split(text: str, delimiter: str) -> list[str]:
    """Without empty cells at the end. Quotes count only if a spreadsheet may have written them."""
    return [cell.strip(_PADDING) for cell in _raw(text, delimiter)]


def fit_cells(text: str, delimiter: str, width: int, free: int) -> list[str]:
    """Exactly `width` cells. Those that are too many belong to the column `free`."""
    cells = _raw(text, delimiter)
    if (surplus := len(cells) - width) > 0:
        cells[free : free + surplus + 1] = [delimiter.join(cells[free : free + surplus + 1])]
    return [cell.strip(_PADDING) for cell in cells] + [""] * -surplus


def _raw(text: str, delimiter: str) -> list[str]:
    cells = text.split(delimiter)
    if '"' in text:
        with suppress(csv.Error):
            cells = next(csv.reader([text], delimiter=delimiter, strict=True))
    while cells and not cells[-1].strip(_PADDING):
        cells.pop()
    return cells


def header(text: str, required: Sequence[str]) -> tuple[str, list[str]] | None:
    """The delimiter and the headings, if the line has all of these, as `folded` gives them."""
    if all(map(folded(text).__contains__, required)):
        for delimiter in DELIMITERS:
            if set(map(folded, headings := split(text, delimiter))).issuperset(required):
                return delimiter, headings
    return None


def folded(heading: str) -> str:
    return re.sub(r"[^a-z%]+", "", heading.lower())


def make_numbers_plain(
    rows: list[list[str]], columns: Sequence[int], headings: list[str], delimiter: str, line: int
) -> None:
    """Undo decimal commas and thousands separators in these columns of a whole table."""
    cells = {column: [row[column] for row in rows] for column in columns}
    for column, clean in number_cleaners(cells, headings, delimiter, line).items():
        for row in rows:
            row[column] = clean(row[column])
