"""File events, used only as a hint that a scan is due."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer

# Not the events of opening and closing, which the daemon's own reads would cause.
_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.EventsLostEvent,
]

_log = logging.getLogger(__name__)


class _Handler(events.FileSystemEventHandler):
    def __init__(self, hint: Callable[[], None]) -> None:
        self._hint = hint

    def dispatch(self, event: events.FileSystemEvent) -> None:
        self._hint()


@contextmanager
def hints(roots: list[Path], hint: Callable[[], None]) -> Iterator[None]:
    observer = Observer()
    observer.start()
    try:
        for root in roots:
            try:
                observer.schedule(_Handler(hint), str(root), recursive=True, event_filter=_CHANGES)
            except OSError as error:
                _log.warning("%s: no file events (%s); scanning it instead", root, error.strerror)
        yield
    finally:
        observer.stop()
        observer.join(1)
