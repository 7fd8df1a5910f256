"""Where to go on reading a log that has grown, so that an append costs only its own size."""

from dataclasses import dataclass, field
from typing import Any

import orjson

from nputrace._input.source import Bookmark
from nputrace._version import __version__


@dataclass(slots=True)
class Cursor:
    """Reading advances it. It is valid only once the read has run to its end."""

    #: Up to this offset, no layout but those below has anything to say.
    searched: int = 0
    #: By layout: where its reader can go on, and how many inferences it gave before that.
    places: dict[str, tuple[Bookmark, int]] = field(default_factory=dict)
    #: Whether any read has given a record.
    found: bool = False

    def dump(self, conditions: list[Any]) -> bytes:
        members = {"searched": self.searched, "places": self.places, "found": self.found}
        return orjson.dumps([__version__, conditions, members], default=list)

    @classmethod
    def load(cls, stored: bytes | None) -> tuple["Cursor", list[Any]] | None:
        """With the conditions that it was stored under. Another release's is of no use."""
        version, conditions, members = orjson.loads(stored or b"[null, [], {}]")
        if version != __version__:
            return None
        places = {name: (Bookmark(*at), count) for name, (at, count) in members["places"].items()}
        return cls(members["searched"], places, members["found"]), conditions
