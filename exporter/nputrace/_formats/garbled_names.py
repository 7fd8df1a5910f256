"""Warn of a name whose bytes are not UTF-8. Such bytes elsewhere, as in boot noise, do no harm."""

import re
from collections.abc import Iterable
from itertools import chain
from operator import methodcaller

from nputrace._input.source import ReadContext
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Record
from nputrace._model.shapes import Shape, memoised
from nputrace._model.trees import flatten

#: Without its NULs, the UTF-16 of most alphabets has a control character after each letter.
_GARBLED = re.compile(r"[\ufffd\x01-\x08\x10-\x1f]")


class NameCheck:
    """Looks through a capture's records once its files have shown such bytes."""

    def __init__(self, context: ReadContext, diagnostics: Diagnostics) -> None:
        #: The capture's files must be opened with this.
        self.context = context._replace(on_undecodable=self._suspect)
        self._diagnostics, self._is_suspect, self._has_warned = diagnostics, False, False

    def _suspect(self) -> None:
        self._is_suspect = True

    def check(self, record: Record) -> None:
        if not self._is_suspect or self._has_warned:
            return
        tree = flatten(record.root)
        rows = map(methodcaller("values"), (tree.about, *tree.attributes.values()))
        values = chain([record.model], *rows, *tree.counters.values())
        if name := _first_garbled(values) or _garbled_in_ops(tree.shape):
            cause = f"the name {name!r:.80} has bytes that are not UTF-8, and is garbled"
            self._diagnostics.warn(Code.ENCODING, cause, "save the file as UTF-8", record.line)
            self._has_warned = True


@memoised
def _garbled_in_ops(shape: Shape) -> object:
    values = ((op.name, op.lane, *dict(op.attributes).values()) for op in dict.fromkeys(shape.ops))
    return _first_garbled(chain.from_iterable(values))


def _first_garbled(values: Iterable[object]) -> object:
    """Return the first garbled text, or the first tuple that holds one, or else None."""
    for value in dict.fromkeys(values):
        if isinstance(value, str):
            if _GARBLED.search(value):
                return value
        elif isinstance(value, tuple) and _first_garbled(value):
            return value
    return None
