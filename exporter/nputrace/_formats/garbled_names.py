"""Warn of a name whose bytes are not UTF-8. Such bytes elsewhere, as in boot noise, do no harm."""

import re
from collections.abc import Iterator

from nputrace._input.source import ReadContext
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Record, Span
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
        for value in (record.model, *_values(record.root)):
            texts = value if isinstance(value, tuple) else (value,)
            if any(isinstance(text, str) and _GARBLED.search(text) for text in texts):
                cause = f"the name {value!r:.80} has bytes that are not UTF-8, and is garbled"
                self._diagnostics.warn(Code.ENCODING, cause, "save the file as UTF-8", record.line)
                self._has_warned = True
                return


def _values(root: Span) -> Iterator[object]:
    """Yield the names and attribute values of a span and of all below it."""
    tree = flatten(root)
    for attributes in (tree.about, *tree.attributes.values()):
        yield from attributes.values()
    for column in tree.counters.values():
        yield from column
    for op in dict.fromkeys(tree.ops):
        yield from (op.name, op.lane, *(value for _, value in op.attributes))
