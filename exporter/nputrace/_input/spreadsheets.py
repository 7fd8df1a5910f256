"""Undo what a spreadsheet does to numbers, and notice what cannot be undone."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from statistics import median_low

from nputrace._model.diagnostics import CaptureError, Code

_SPACING = re.compile(r"""[ '"=\u00a0\u202f\u2019]""")
_NUMERIC = re.compile(r"-?[\d.,]+(?:[eE][+-]?\d+)?", re.ASCII)
_PLAIN = re.compile(r"-?\d+(?:\.\d*)?(?:[eE][+-]?\d{1,3})?", re.ASCII)
# The forms of a number with thousands separators, for each possible decimal mark.
_WRITTEN = {
    mark: re.compile(
        rf"-?(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}})"
        rf"(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_SPREADSHEET_DIGITS = 15


def number_cleaners(
    columns: dict[int, list[str]], headings: list[str], delimiter: str, line: int
) -> dict[int, Callable[[str], str]]:
    """Return a function for each column that rewrites its numbers plainly, as in 1234.5.

    A table that needs no such change gets none. Columns are judged one by one: a spreadsheet keeps
    a timestamp that ends in a tab as text, with its decimal point, while its neighbours get commas.
    """
    cells = (cell for cells in columns.values() for cell in cells)
    if delimiter == "," and all(_PLAIN.fullmatch(c) or not re.match(r"[-'=\d]", c) for c in cells):
        return {}
    numbers = {
        column: [text for cell in cells if _NUMERIC.fullmatch(text := _SPACING.sub("", cell))]
        for column, cells in columns.items()
    }
    proven = {column: _proven_mark(cells) for column, cells in numbers.items()}
    # Such long numbers were kept as text, or reformatted, and say nothing about the others.
    marks = {proven[column] for column, texts in numbers.items() if not any(map(_is_long, texts))}
    cleaners: dict[int, Callable[[str], str]] = {}
    for column, texts in numbers.items():
        mark = proven[column]
        doubtful = None if mark else next((t for t in texts if "," in t or "." in t), None)
        if doubtful and not (mark := _likely_mark(doubtful, marks, delimiter)):
            cause = f"{doubtful} under {headings[column]!r} can be read in two ways"
            remedy = "use the profiler's own file, or save it without thousands separators"
            raise CaptureError(Code.DAMAGED, cause, remedy, line)
        cleaners[column] = partial(_plain, mark or ("," if "," in marks else "."))
    return cleaners


def are_plain(cells: Iterable[str]) -> bool:
    return all(map(_PLAIN.fullmatch, filter(None, cells)))


def plain_number(cell: str, delimiter: str) -> str:
    """Rewrite one cell's number plainly, for a table that is read row by row.

    A comma is taken for the decimal mark if the table's delimiter is a semicolon.
    """
    text = "" if cell.isdigit() else _plain("," if delimiter == ";" else ".", cell)
    if not _PLAIN.fullmatch(text):
        return cell
    number = Decimal(text)
    return f"{number.to_integral() if number == number.to_integral() else number:f}"


def _is_long(text: str) -> bool:
    return "e" in text.lower() or sum(map(str.isdigit, text)) > _SPREADSHEET_DIGITS


def _proven_mark(texts: list[str]) -> str | None:
    """Return the decimal mark of a column, if one of its numbers can be read in only one way."""
    for text in texts:
        fitting = [mark for mark, written in _WRITTEN.items() if written.fullmatch(text)]
        # A number with several points may be one whose decimal point was taken for grouping.
        if len(fitting) == 1 and (fitting[0] in text or "," in text):
            return fitting[0]
    return None


def _likely_mark(text: str, proven: set[str | None], delimiter: str) -> str | None:
    """Choose the decimal mark of a column whose numbers, like 41,250, can be read in two ways.

    It goes by the delimiter and the other columns, and returns None if they do not settle it.
    """
    if "," in text:
        if delimiter == ";" or "," in proven:
            return ","
        return "." if "." in proven else None
    if text.count(".") > 1:
        return "," if "," in proven else None
    return None if "," in proven else "."


def _plain(mark: str, cell: str) -> str:
    text = _SPACING.sub("", cell)
    if not _NUMERIC.fullmatch(text):
        return cell
    if not _WRITTEN[mark].fullmatch(text):
        mark = "." if mark == "," else ","
        if not _WRITTEN[mark].fullmatch(text) or mark not in text:
            return cell
    text = text.replace("." if mark == "," else ",", "").replace(",", ".")
    return "0" + text if text.startswith(".") else text


def step_of_rounded(timestamps: list[str]) -> Decimal:
    """Return the step to which a spreadsheet has rounded timestamps, in their unit, or 0.

    A spreadsheet keeps 15 digits, and may save as few as 3 of them, in the form 1.78E+15.
    LibreOffice spares whole numbers, so it is enough that most are rounded.
    """
    steps = []
    for text in filter(_PLAIN.fullmatch, timestamps):
        digits = text.lstrip("-0").partition(".")
        if "e" in text.lower():
            steps.append(Decimal(10) ** int(Decimal(text).as_tuple().exponent))
        elif len(digits[0]) > _SPREADSHEET_DIGITS and not digits[2].strip("0"):
            lost = digits[0][_SPREADSHEET_DIGITS:]
            steps.append(Decimal(0 if lost.strip("0") or "." in text else 10 ** len(lost)))
        elif digits[0]:
            steps.append(Decimal(0))
    return median_low(steps) if steps else Decimal(0)
