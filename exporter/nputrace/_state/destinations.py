"""Match the configured destinations with the queues and progress stored by earlier starts.

Projects may share one state, and a receiver must never get spans from a directory that it was not
configured for. So a destination is recognised by its address. A new address inherits a queue only
if it watches the same directories, as when the user corrects a URL. If projects use one URL with
different credentials, each one's queue is *parked* under another name while the other runs.
"""

import json
import logging
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from itertools import chain, count, product
from typing import NamedTuple

from nputrace._config.roots import RootPatterns, is_watched
from nputrace._model.identity import digest
from nputrace._state.upgrade.version_4 import inferred_roots

_FLAG_NAME = re.compile(r"otlp(:https?://.*)?")
#: A parked queue's name is this, a digest, a space, and the name of its destination.
_PARKED = "parked:"

_log = logging.getLogger(__name__)


class Receiver(NamedTuple):
    """Who gets a destination's spans: an address, and the credentials that are sent to it."""

    address: str
    #: A digest of the headers, the query and the client certificate, or empty without any.
    credentials: str


class _Stored(NamedTuple):
    """A destination as the database has it from earlier starts."""

    name: str
    receiver: Receiver
    was_in_last_start: bool
    #: The directories that it was last given, and any earlier ones whose spans are still queued.
    roots: RootPatterns
    has_queue: bool


class Destinations:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def configure(self, receivers: dict[str, Receiver], roots: RootPatterns) -> dict[str, str]:
        """Register the destinations, given by name. Return the name that each is stored under."""
        stored = {one.name: one for one in self._stored(roots)}
        parked = [stored.pop(name) for name in list(stored) if name.startswith(_PARKED)]
        correctable = [old for old in stored.values() if self._is_correctable(old, roots)]
        addresses = {name: receiver.address for name, receiver in receivers.items()}
        names = _match(addresses, list(stored.values()), correctable)
        self._db.execute("UPDATE destinations SET configured = 0")
        for given, receiver in receivers.items():
            name, all_roots = names[given], set(roots)
            old = stored.get(name)
            if old and old.receiver.address not in ("", receiver.address):
                message = "%s takes the place of %s, with its progress and its queue for %s"
                watched = ", ".join(sorted(path for path, _ in roots))
                _log.warning(message, receiver.address, old.receiver.address, watched)
            self._store(name, receiver, roots, is_configured=True)
            queues = [one for one in parked if one.name.partition(" ")[2] == name]
            if old and old.has_queue:
                queues.insert(0, old)
            for queue in queues:
                if queue.receiver in (receiver, ("", "")) or _covers(roots, queue.roots):
                    all_roots |= queue.roots
                    if queue is not old:
                        self._move_queue(queue.name, name)
                elif queue is old:
                    place = f"{_PARKED}{digest(old.receiver, sorted(old.roots))[:8]} {name}"
                    self._store(place, old.receiver, old.roots, is_configured=False)
                    self._move_queue(name, place)
            self._store(name, receiver, all_roots, is_configured=True)
        self._db.execute(
            "DELETE FROM destinations WHERE name LIKE ? AND name NOT IN "
            "(SELECT destination FROM queue)",
            [f"{_PARKED}%"],
        )
        return names

    def stranded(self) -> list[tuple[str, int]]:
        """Return the address and the queued spans of each destination that is not configured."""
        return self._db.execute(
            """SELECT address || CASE WHEN name LIKE ? THEN ', with other credentials or '
                      || 'directories,' ELSE '' END, sum(spans)
               FROM destinations JOIN queue ON destination = name
               WHERE NOT configured AND refusal IS NULL GROUP BY name""",
            [f"{_PARKED}%"],
        ).fetchall()

    def _store(
        self, name: str, receiver: Receiver, roots: RootPatterns, is_configured: bool
    ) -> None:
        self._db.execute(
            """INSERT INTO destinations (name, address, credentials, configured, roots)
               VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (name)
               DO UPDATE SET address = ?2, credentials = ?3, configured = ?4, roots = ?5""",
            (name, *receiver, is_configured, json.dumps(sorted(roots))),
        )

    def _move_queue(self, source: str, target: str) -> None:
        """Move a queue's batches to another destination, with their counts of spans.

        All of those spans count as read, and the ones that were set aside also count as rejected.
        """
        spans, aside = self._db.execute(
            "SELECT sum(spans), sum(spans * (refusal NOT NULL)) FROM queue WHERE destination = ?",
            [source],
        ).fetchone()
        self._db.executemany(
            "UPDATE destinations SET read = read + ?, rejected = rejected + ? WHERE name = ?",
            [(-spans, -aside, source), (spans, aside, target)],
        )
        self._db.execute("UPDATE queue SET destination = ? WHERE destination = ?", (target, source))

    def _is_correctable(self, old: _Stored, roots: RootPatterns) -> bool:
        """Decide whether a new address may inherit this stored destination's queue and progress.

        It may if the same directories are watched as last time, since then the user has only
        corrected the URL. It also may if they are wholly other directories, from which this
        destination once got files.
        """
        if old.roots == roots:
            return True
        if any(is_watched(path, roots) for path, _ in old.roots):
            return False
        if any(is_watched(path, old.roots) for path, _ in roots):
            return False
        files = self._db.execute("SELECT path FROM files WHERE destination = ?", [old.name])
        return any(is_watched(os.fsdecode(path), roots) for (path,) in files.fetchall())

    def _stored(self, watched: RootPatterns) -> Iterator[_Stored]:
        rows = self._db.execute(
            """SELECT name, address, credentials, configured, roots,
                      name IN (SELECT destination FROM queue)
               FROM destinations ORDER BY configured DESC, name"""
        )
        for name, address, credentials, configured, listed, has_queue in rows.fetchall():
            if listed:
                roots = set(map(tuple, json.loads(listed)))
            else:
                roots = inferred_roots(self._db, name, has_queue, watched)
            yield _Stored(name, Receiver(address, credentials), configured, roots, has_queue)


def _covers(roots: RootPatterns, others: RootPatterns) -> bool:
    """Decide whether watching `roots` includes every file that watching `others` did."""
    return all(is_watched(path, roots) and not patterns for path, patterns in others - roots)


def _match(
    given: dict[str, str], stored: list[_Stored], correctable: list[_Stored]
) -> dict[str, str]:
    """Return, for each configured destination, the name under which its queue is stored.

    `given` maps names to addresses. They are matched by address, then by name, and then by being
    the only one left over. A destination without a match gets an unused name.
    """
    names: dict[str, str] = {}

    def pair(is_match: Callable[[str, _Stored], bool]) -> None:
        for name, old in product(given, stored):
            if name not in names and old.name not in names.values() and is_match(name, old):
                names[name] = old.name

    pair(lambda name, old: given[name] == old.receiver.address and name == old.name)
    pair(lambda name, old: given[name] == old.receiver.address and _kind(name) == _kind(old.name))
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
