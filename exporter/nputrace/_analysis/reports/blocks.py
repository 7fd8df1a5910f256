"""The headings, paragraphs and tables of which every report is made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from nputrace._model.units import percent


class Name(str):
    """Text from a user's file. Each printer escapes it, so that it cannot act as markup."""

    __slots__ = ()


class Share(str):
    """A table cell with a percentage. It keeps the fraction, for the bar that HTML draws."""

    fraction: float

    def __new__(cls, fraction: float) -> Self:
        share = super().__new__(cls, percent(fraction))
        share.fraction = fraction
        return share


#: Pieces that are printed one after another.
Words = Sequence[str]


@dataclass(frozen=True, slots=True)
class Heading:
    words: Words


@dataclass(frozen=True, slots=True)
class Paragraph:
    words: Words
    #: Lines that belong to it.
    details: Sequence[Words] = ()
    strong: bool = False


@dataclass(frozen=True, slots=True)
class TableRow:
    name: str
    cells: Sequence[str]
    #: What follows the name, and is never cut. A tag may be a `Name`.
    tags: Sequence[str | None] = ()
    depth: int = 0
    #: In an overview, the number of the report that shows it in full.
    report: int | None = None

    @property
    def suffix(self) -> str:
        return f" ({', '.join(filter(None, self.tags))})" if any(self.tags) else ""


@dataclass(frozen=True, slots=True)
class ReportTable:
    title: str
    headers: Sequence[str]
    rows: Sequence[TableRow]
    #: How many more rows there are.
    more: int = 0

    @property
    def footnote(self) -> str:
        return f"and {self.more:,} more, which --top shows" if self.more else ""


Block = Heading | Paragraph | ReportTable
