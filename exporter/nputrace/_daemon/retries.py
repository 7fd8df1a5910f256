"""`nputrace retry`. Only the daemon writes the state, so a request is a file that it picks up."""

import json
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nputrace._analysis.units import counted
from nputrace._daemon.scanner import Scanner
from nputrace._daemon.sender import Sender
from nputrace._export.files import replacing
from nputrace._state.database import REQUESTS, State

_log = logging.getLogger(__name__)


def request(directory: Path, paths: list[str]) -> None:
    """Ask for these captures to be sent again, or with none for all that failed."""
    (directory / REQUESTS).mkdir(exist_ok=True)
    with replacing(directory / REQUESTS / f"{time.time_ns()}.json") as file:
        file.write(json.dumps({"paths": paths}).encode())


def apply_requests(state: State, scanner: Scanner, senders: Iterable[Sender], now: float) -> None:
    for file in sorted((state.directory / REQUESTS).glob("[0-9]*.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            if paths := [str(path) for path in json.loads(file.read_bytes())["paths"]]:
                with state.transaction():
                    for path in paths:
                        state.checkpoints.forget(path)
                _log.info("retry: %s will be sent again", counted(len(paths), "capture"))
            else:
                paths = state.checkpoints.failed()
                spans = sum(_requeue(state, sender) for sender in senders)
                files = counted(len(paths), "file")
                _log.info("retry: %s queued again, and %s to read", counted(spans, "span"), files)
            for path in paths:
                scanner.reopen(path, now)
        file.unlink(missing_ok=True)


def _requeue(state: State, sender: Sender) -> int:
    with state.transaction():
        spans = state.queue.requeue_set_aside(sender.destination.name)
    sender.count_queue()
    sender.retry_at = 0.0
    return spans
