"""Watch for file events, which only tell the scanner that something is worth a look."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

# Not the events of opening and closing, which the daemon's own reads would cause.
_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirDeletedEvent,
    events.DirMovedEvent,
    events.EventsLostEvent,
]

_log = logging.getLogger(__name__)


class FileEvents(events.FileSystemEventHandler):
    def __init__(self, roots: list[Path], hint: Callable[[str, bool], None]) -> None:
        """Start listening. `hint` gets each event's path, and whether it was only written to."""
        self._hint, self._stopped = hint, False
        self._other_threads_hook, threading.excepthook = threading.excepthook, self._thread_died
        self._observer = Observer()
        self._observer.start()
        # For each root: the device and inode that it last had, and the watch on it.
        self._watches: dict[Path, tuple[object, ObservedWatch | None]]
        self._watches = dict.fromkeys(roots, (None, None))
        self._deleted: set[str] = set()

    def dispatch(self, event: events.FileSystemEvent) -> None:
        path = str(event.dest_path or event.src_path)
        if isinstance(event, events.DirDeletedEvent) and Path(path) in self._watches:
            self._deleted.add(path)  # its successor may get the same inode
        self._hint(path, isinstance(event, events.FileModifiedEvent))

    def renew(self) -> bool:
        """Watch the roots that have appeared or were replaced. Return whether events work."""
        for root, (watched, watch) in self._watches.items():
            try:
                status = root.stat()
                present = status.st_dev, status.st_ino
            except OSError:
                present = None
            if present == watched and str(root) not in self._deleted:
                continue
            self._deleted.discard(str(root))
            if watch:
                with suppress(KeyError, OSError):
                    self._observer.unschedule(watch)
            self._watches[root] = present, self._watch(root) if present else None
        return not self._stopped and all(watch for there, watch in self._watches.values() if there)

    def _watch(self, root: Path) -> ObservedWatch | None:
        try:
            return self._observer.schedule(self, str(root), recursive=True, event_filter=_CHANGES)
        except (OSError, RecursionError) as error:  # watchdog walks the tree recursively
            cause = getattr(error, "strerror", "its directories are nested too deeply")
            _log.warning("%s: no file events (%s); scanning it instead", root, cause)
            return None

    def _thread_died(self, death: threading.ExceptHookArgs) -> None:
        if type(death.thread).__module__.startswith("watchdog"):
            _log.warning("file events stopped (%s); scanning instead", death.exc_type.__name__)
            self._stopped = True
            self._hint("", False)
        else:
            self._other_threads_hook(death)

    def close(self) -> None:
        threading.excepthook = self._other_threads_hook
        self._observer.stop()
        self._observer.join(0.5)
