"""Read a table's rows all at once, when only their numbers differ from an earlier table's.

Which cells hold the numbers is learnt once, by changing each and seeing what the format's own row
parser makes of it. The text before a row's first number and after its last must then be exactly as
it was, and is cut off. Only the rest is split into cells, and every number must match its pattern.
Otherwise the rows are read one by one, as usual.
"""

import re
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from nputrace._formats.common.replay import ModelCache
from nputrace._input.lines import Line, has_typography
from nputrace._model.columns import picker

_Constant = TypeVar("_Constant")
#: From a line to its constant part and the text of its changing cells, "" for an absent one.
#: It gives None for a line without a row, such as a rule, and raises ValueError for any other.
RowParser = Callable[[str], tuple[_Constant, tuple[str, ...]] | None]
_LINE_END = "\0"


class _Frame(NamedTuple):
    """The fixed text of one table line: what stands before, between and after its numbers.

    A line without numbers has all its text in `before`.
    """

    before: str
    #: The cells from its first number to its last, with each number's column in its place.
    cells: tuple[str | int, ...] = ()
    after: str = ""


class RepeatedTable(Generic[_Constant]):
    """A table that was learnt.

    Tables with the same rows share this object, so it is a cheap key.
    """

    def __init__(
        self,
        header: Hashable,
        rows: Sequence[_Constant],
        frames: Sequence[_Frame],
        patterns: Sequence[re.Pattern[str]],
        delimiter: str | None,
    ) -> None:
        #: The constant part of each.
        self.rows = rows
        self._outline, self._delimiter = (header, len(frames)), delimiter
        self._before, _, self._after = zip(*frames, strict=True)
        self._framing_chars = sum(map(len, self._before + self._after))
        cells, positions = list[str | int](), list[dict[str | int, int]]()
        for frame in frames:
            if frame.cells:
                positions.append({cell: n for n, cell in enumerate(frame.cells, len(cells))})
            cells += *(frame.cells or [""] * bool(delimiter)), _LINE_END
        self._cell_count = len(cells) - 1
        self._pick_constant = picker(n for n, cell in enumerate(cells[:-1]) if type(cell) is str)
        self._constant = self._pick_constant(cells)
        # Position -1 is a blank, which `columns` puts after the cells.
        columns = [[row.get(column, -1) for row in positions] for column in range(len(patterns))]
        self._columns = [
            (picker(c), c.count(-1), p) for c, p in zip(columns, patterns, strict=True)
        ]

    def columns(self, header: Hashable, lines: list[str]) -> list[Sequence[str]] | None:
        """Return the changing cells by column, or None if anything else in the lines differs."""
        is_likely = all(map(str.startswith, lines[::16], self._before[::16]))
        if (header, len(lines)) != self._outline or not is_likely:
            return None
        middles = list(
            map(str.removesuffix, map(str.removeprefix, lines, self._before), self._after)
        )
        gap = self._delimiter or " "
        cells = (gap + _LINE_END + gap).join(middles).split(self._delimiter)
        cut_chars = len("".join(lines)) - len("".join(middles))
        if (cut_chars, len(cells)) != (self._framing_chars, self._cell_count):
            return None
        if self._pick_constant(cells) != self._constant:
            return None
        cells.append("")
        columns = [pick(cells) for pick, _, _ in self._columns]
        for column, (_, blanks, pattern) in zip(columns, self._columns, strict=True):
            if column.count("") != blanks or not pattern.fullmatch("\n".join([*column, ""])):
                return None
        return columns


class RepeatedRows(Generic[_Constant]):
    def __init__(
        self,
        stop: str,
        cells: Sequence[str],
        delimiter: str | None = None,
        accepts: Callable[[Sequence[_Constant]], bool] = bool,
    ) -> None:
        """Set up for tables whose rows end before a line with `stop` in it.

        `cells` has a pattern for each changing cell, and the row parser must treat all text that
        matches it alike. `accepts` is given a table's constants once, and may leave it to be read
        row by row.
        """
        self._stop, self._delimiter, self._accepts = stop, delimiter, accepts
        self._patterns = [re.compile(rf"(?:(?:{cell})?+\n)*+", re.ASCII) for cell in cells]
        self._cell = re.compile(rf"(?<![^{delimiter}])[^{delimiter}]*" if delimiter else r"\S+")
        #: For each line, the column of each changing cell, by its position among the line's cells.
        self._positions: ModelCache[list[dict[int, int]]] = ModelCache()
        self._tables: ModelCache[RepeatedTable[_Constant]] = ModelCache()
        #: Trying these is quicker than working out a table's key.
        self._recent: deque[RepeatedTable[_Constant]] = deque(maxlen=16)

    def after(
        self, line: Line, text: str, parse: RowParser[_Constant], header: Hashable
    ) -> tuple[RepeatedTable[_Constant], list[Sequence[str]]] | None:
        """Consume the rows after this line, and give their constants and changing columns.

        `text` is the line without any prefix, and `header` is all that `parse` depends on.
        """
        if not (line.ahead and (block := line.ahead.peek(text, self._stop))):
            return None
        if _LINE_END in block or has_typography(block):  # `lines` would clean such text
            return None
        lines = block.split("\n")[1:]
        for table in tuple(self._recent):
            if columns := table.columns(header, lines):
                break
        else:
            known = self._look_up(header, lines, parse)
            if not (known and (columns := known.columns(header, lines))):
                return None
            self._recent.appendleft(table := known)
        line.ahead.skip()
        return table, columns

    def _look_up(
        self, header: Hashable, lines: list[str], parse: RowParser[_Constant]
    ) -> RepeatedTable[_Constant] | None:
        # Tables that differ only in their digits and padding have their numbers in the same cells.
        text = "\n".join(lines)
        outline = (
            header,
            len(text.split(self._delimiter)),
            text.encode().translate(None, b"0123456789. "),
        )
        positions = self._positions.get(outline) or self._positions.missed(
            outline, len(lines), lambda: self._locate_numbers(lines, parse)
        )
        if not positions:
            return None
        key = header, tuple(map(self._frame, lines, positions))
        return self._tables.get(key) or self._tables.missed(
            key, len(lines), lambda: self._learn(*key, lines, parse)
        )

    def _frame(self, line: str, columns: dict[int, int]) -> _Frame:
        if not columns:
            return _Frame(line)
        cells = list(self._cell.finditer(line))
        if (last := max(columns)) >= len(cells):
            return _Frame(line)
        first = min(columns)
        # Each end keeps one character of its gap, since the rest may be the numbers' padding.
        before = line[: cells[first - 1].end() + 1] if first else ""
        after = line[cells[last + 1].start() - 1 :] if last + 1 < len(cells) else ""
        inside = (columns.get(n, cells[n][0]) for n in range(first, last + 1))
        return _Frame(before, tuple(inside), after)

    def _locate_numbers(
        self, lines: list[str], parse: RowParser[_Constant]
    ) -> list[dict[int, int]] | None:
        def of(line: str) -> dict[int, int]:
            cells, values = line.split(self._delimiter), row[1] if (row := parse(line)) else ()
            return {self._probe(cells, n, v, parse): n for n, v in enumerate(values) if v}

        try:
            positions = list(map(of, lines))
        except ValueError:
            return None
        return positions if any(positions) else None

    def _probe(self, cells: list[str], column: int, value: str, parse: RowParser[_Constant]) -> int:
        """Find the cell that gives this column its value, by changing each candidate in turn."""
        for position, cell in enumerate(cells):
            if cell == value:
                changed = [*cells[:position], f"1{value}", *cells[position + 1 :]]
                row = parse((self._delimiter or " ").join(changed))
                if row and row[1][column] == f"1{value}":
                    return position
        raise ValueError(value)

    def _learn(
        self,
        header: Hashable,
        frames: Sequence[_Frame],
        lines: list[str],
        parse: RowParser[_Constant],
    ) -> RepeatedTable[_Constant] | None:
        """Learn a table. Return None unless it reads these lines as the ordinary parser does."""
        try:
            rows = list(filter(None, map(parse, lines)))
        except ValueError:
            return None
        constants = [row[0] for row in rows]
        table = RepeatedTable(header, constants, frames, self._patterns, self._delimiter)
        columns = table.columns(header, lines)
        is_same = columns and [row[1] for row in rows] == list(zip(*columns, strict=True))
        return table if is_same and self._accepts(constants) else None
