"""Remember where to continue in a log that has grown, so that only its new part is read."""

from dataclasses import dataclass, field
from typing import Any

import orjson

from nputrace._input.source import Bookmark

#: Raise it when a reader's `ResumePoint.state` changes its meaning: other cursors are then dropped.
_VERSION = 2


@dataclass(slots=True)
class Cursor:
    """How far each reader has got in a log. It is valid only once a read has run to its end."""

    #: Up to this offset, no layout but those in `places` has anything to read.
    searched: int = 0
    #: By "FORMAT LAYOUT": where its reader resumes, and how many inferences precede that.
    places: dict[str, tuple[Bookmark, int]] = field(default_factory=dict)
    #: Whether any read has yielded a record.
    found: bool = False
    #: The layouts whose markers the log has by chance: their readers found nothing in all of it.
    quiet: frozenset[str] = frozenset()
    #: By layout: the patterns of the line prefixes that were learnt from its headers.
    prefixes: dict[str, list[str]] = field(default_factory=dict)

    def dump(self, conditions: list[Any]) -> bytes:
        return orjson.dumps([_VERSION, conditions, self], default=list)

    @classmethod
    def load(cls, stored: bytes | None) -> tuple["Cursor", list[Any]] | None:
        """Return a stored cursor and the conditions stored with it, or None if it is unusable."""
        version, conditions, members = orjson.loads(stored or b"[null, [], {}]")
        if version != _VERSION:
            return None
        places = {key: (Bookmark(*at), count) for key, (at, count) in members["places"].items()}
        quiet, prefixes = frozenset(members.get("quiet", ())), members.get("prefixes", {})
        return cls(members["searched"], places, members["found"], quiet, prefixes), conditions
