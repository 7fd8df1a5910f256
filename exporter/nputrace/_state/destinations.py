"""Decide which stored queue and progress each configured destination continues.

A destination is known by its address. A new address takes over another's queue only as its
correction, and that needs the same watched directories: projects may share one state, and a
collector must not get the spans of a directory that it was not named for.
"""

import json
import logging
import os
import re
import sqlite3
from collections.abc import Callable
from itertools import chain, count, product
from typing import NamedTuple

_FLAG_NAME = re.compile(r"otlp(:https?://.*)?")

_log = logging.getLogger(__name__)


class _Stored(NamedTuple):
    name: str
    address: str
    was_in_last_start: bool
    #: The directories that it was last given, and any earlier ones whose spans are still queued.
    roots: set[str]
    has_queue: bool


class Destinations:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def configure(self, addresses: dict[str, str], roots: set[str]) -> dict[str, str]:
        """Register the destinations, given by name. Return the name that each is stored under."""
        stored = {one.name: one for one in self._stored(roots)}
        names = _match(addresses, list(stored.values()), roots)
        self._db.execute("UPDATE destinations SET configured = 0")
        for name, address in addresses.items():
            old = stored.get(names[name])
            if old and old.address not in ("", address):
                message = "%s takes the place of %s, with its queue and its progress"
                _log.warning(message, address, old.address)
            all_roots = roots | old.roots if old and old.has_queue else roots
            self._db.execute(
                """INSERT INTO destinations (name, address, configured, roots)
                   VALUES (?1, ?2, 1, ?3) ON CONFLICT (name)
                   DO UPDATE SET address = ?2, configured = 1, roots = ?3""",
                (names[name], address, json.dumps(sorted(all_roots))),
            )
        return names

    def stranded(self) -> list[tuple[str, int]]:
        """Return the address and the queued spans of each destination that is not configured."""
        return self._db.execute(
            """SELECT address, sum(spans) FROM destinations JOIN queue ON destination = name
               WHERE NOT configured AND refusal IS NULL GROUP BY name"""
        ).fetchall()

    def _stored(self, watched: set[str]) -> list[_Stored]:
        rows = self._db.execute(
            """SELECT name, address, configured, roots, name IN (SELECT destination FROM queue)
               FROM destinations ORDER BY configured DESC, name"""
        )
        return [
            _Stored(
                name,
                address,
                bool(configured),
                set(json.loads(roots)) if roots else self._roots_of_files(name, watched),
                bool(has_queue),
            )
            for name, address, configured, roots, has_queue in rows.fetchall()
        ]

    def _roots_of_files(self, name: str, watched: set[str]) -> set[str]:
        """Infer the directories for a state of version 4 or older, which did not store them."""
        inside = tuple(os.path.join(root, "") for root in watched)  # noqa: PTH118 (adds one slash)
        rows = self._db.execute("SELECT path FROM files WHERE destination = ?", [name])
        paths = (os.fsdecode(path) for (path,) in rows)
        outside = next((path for path in paths if not f"{path}/".startswith(inside)), None)
        return {outside.rpartition("/")[0]} if outside else watched


def _match(given: dict[str, str], stored: list[_Stored], roots: set[str]) -> dict[str, str]:
    """Pair the given destinations with stored ones: by address, by name, then by elimination."""
    names: dict[str, str] = {}

    def pair(is_match: Callable[[str, _Stored], bool]) -> None:
        for name, old in product(given, stored):
            if name not in names and old.name not in names.values() and is_match(name, old):
                names[name] = old.name

    pair(lambda name, old: given[name] == old.address and name == old.name)
    pair(lambda name, old: given[name] == old.address and _kind(name) == _kind(old.name))
    correctable = [old for old in stored if old.roots == roots]
    pair(lambda name, old: name == old.name and old in correctable)
    # A flag is named by its URL. If one came and one went since the last start, it was corrected.
    latest = [old for old in correctable if old.was_in_last_start] or correctable
    came = [name for name in given if name not in names and _FLAG_NAME.fullmatch(name)]
    went = [o for o in latest if o.name not in names.values() and _FLAG_NAME.fullmatch(o.name)]
    pair(lambda name, old: came == [name] and went == [old])
    for name in [name for name in given if name not in names]:
        by_address = f"{_kind(name)}:{given[name]}"
        choices = chain([name, by_address], (f"{by_address} ({n})" for n in count(2)))
        taken = {*(old.name for old in stored), *names.values(), *given.keys() - {name}}
        names[name] = next(choice for choice in choices if choice not in taken)
    return names


def _kind(name: str) -> str:
    return name.partition(":")[0]
