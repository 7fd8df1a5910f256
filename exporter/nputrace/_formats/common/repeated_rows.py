"""Read a table's rows all at once, when only their numbers differ from an earlier table's.

The text is split into cells. Which of them hold the numbers is learnt once, by changing each and
seeing what the format's own row parser makes of it. Every other cell must be exactly as it was,
and every number must match its pattern. Otherwise the rows are read one by one, as usual.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from nputrace._formats.common.replay import ModelCache
from nputrace._input.lines import Line, has_typography
from nputrace._model.templates import Picker, picker

_Constant = TypeVar("_Constant")
#: From a line to its constant part and the text of its changing cells, "" for an absent one.
#: It gives None for a line without a row, such as a rule, and raises ValueError for any other.
RowParser = Callable[[str], tuple[_Constant, tuple[str, ...]] | None]

_LINE_END = "\0"


@dataclass(frozen=True, slots=True, eq=False)
class Constants(Generic[_Constant]):
    """One for each row. The same object is given for every table that has them: a cheap key."""

    rows: Sequence[_Constant]


class _Positions(NamedTuple):
    constant: Picker
    changing: list[Picker]
    #: How many rows lack each changing cell.
    blanks: list[int]


class RepeatedRows(Generic[_Constant]):
    def __init__(
        self,
        stop: str,
        cells: Sequence[str],
        delimiter: str | None = None,
        accepts: Callable[[Sequence[_Constant]], bool] = bool,
    ) -> None:
        """The rows end before a line with `stop` in it. `cells` are the changing cells' patterns.

        A row's parser must treat alike all text that matches such a pattern. `accepts` is given a
        table's constants once, and may leave it to be read row by row.
        """
        self._stop, self._delimiter, self._accepts = stop, delimiter, accepts
        self._columns = [re.compile(rf"(?:(?:{cell})?+\n)*+", re.ASCII) for cell in cells]
        self._positions: ModelCache[_Positions] = ModelCache()
        self._constants: ModelCache[Constants[_Constant]] = ModelCache()

    def after(
        self, line: Line, text: str, parse: RowParser[_Constant], header: Hashable
    ) -> tuple[Constants[_Constant], list[Sequence[str]]] | None:
        """Consume the rows after this line, and give their constants and changing columns.

        `text` is the line without any prefix, and `header` is all that `parse` depends on.
        """
        if not (line.ahead and (block := line.ahead.peek(text, self._stop))):
            return None
        if _LINE_END in block or has_typography(block):  # `lines` would clean such text
            return None
        cells = self._split(block)
        # Tables that differ only in their digits and padding have their numbers in the same cells.
        outline = header, len(cells), block.encode().translate(None, b"0123456789. ")
        if not (positions := self._positions.get(outline)):
            self._positions.missed(
                outline, block.count("\n"), lambda: self._locate_numbers(block, parse)
            )
            return None
        cells.append("")
        columns = [pick(cells) for pick in positions.changing]
        key = header, *positions.constant(cells)
        if not (constants := self._constants.get(key)):
            self._constants.missed(
                key, len(columns[0]), lambda: self._learn_constants(block, parse, columns)
            )
            return None
        for pattern, column, blanks in zip(self._columns, columns, positions.blanks, strict=True):
            is_sound = pattern.fullmatch("\n".join([*column, ""]))
            if not is_sound or column.count("") != blanks:
                return None
        line.ahead.skip()
        return constants, columns

    def _split(self, text: str) -> list[str]:
        gap = self._delimiter or " "
        return text.replace("\n", gap + _LINE_END + gap).split(self._delimiter)

    def _locate_numbers(self, block: str, parse: RowParser[_Constant]) -> _Positions | None:
        changing: list[list[int]] = [[] for _ in self._columns]
        first = 1 if self._delimiter is None else 2  # past the line end that the block begins with
        try:
            for line in block.split("\n")[1:]:
                cells = line.split(self._delimiter)
                for column, value in enumerate(row[1] if (row := parse(line)) else ()):
                    found = self._probe(cells, column, value, parse) + first if value else -1
                    changing[column].append(found)
                first += len(cells) + 1
        except ValueError:
            return None
        taken = {position for column in changing for position in column}
        constant = picker(position for position in range(first - 1) if position not in taken)
        blanks = [column.count(-1) for column in changing]
        return _Positions(constant, list(map(picker, changing)), blanks) if changing[0] else None

    def _probe(self, cells: list[str], column: int, value: str, parse: RowParser[_Constant]) -> int:
        """The position of the cell that gives this column its value."""
        for position, cell in enumerate(cells):
            if cell == value:
                changed = [*cells[:position], f"1{value}", *cells[position + 1 :]]
                row = parse((self._delimiter or " ").join(changed))
                if row and row[1][column] == f"1{value}":
                    return position
        raise ValueError(value)

    def _learn_constants(
        self, block: str, parse: RowParser[_Constant], columns: list[Sequence[str]]
    ) -> Constants[_Constant] | None:
        try:
            rows = list(filter(None, map(parse, block.split("\n")[1:])))
        except ValueError:
            return None
        constants = [row[0] for row in rows]
        is_same = [row[1] for row in rows] == list(zip(*columns, strict=True))
        return Constants(constants) if is_same and self._accepts(constants) else None
