"""A worker process: it takes jobs from a socket, and sends back what reading them gives."""

import os
import resource
import select
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from multiprocessing.connection import Connection
from pathlib import Path

from nputrace._daemon.jobs import Ended, Job, Message, stored_bytes
from nputrace._daemon.worker.job_read import read
from nputrace._input.limits import MEMORY_VARIABLE
from nputrace._input.progress import take_progress
from nputrace._model.diagnostics import Diagnostic
from nputrace._model.traces import tune_memory_management
from nputrace._state.checkpoints import Checkpoints
from nputrace._state.read_only import read_only

_FLUSH_S, _FLUSH_BYTES = 0.5, 1 << 20
_HEARTBEAT_S = 1.0


@cache
def _checkpoints(database: Path) -> Checkpoints:
    return Checkpoints(read_only(database))


def messages(
    job: Job, open_checkpoints: Callable[[Path], Checkpoints] = _checkpoints
) -> Iterator[Message]:
    """Do one job, and yield its messages. The last is always `Ended`, even after an error."""
    ended = Ended()
    try:
        yield from read(job, open_checkpoints(job.database))
    except sqlite3.Error as error:
        ended.trouble = error
    except Exception as error:
        ended.failure = Diagnostic.of(job.title, error)
    yield ended


def main(descriptor: int, memory_limit_bytes: int) -> None:
    """Take lists of jobs, and answer with lists of messages, in the jobs' order."""
    tune_memory_management()
    threading.stack_size(1 << 18)  # a stack counts against the limit
    connection, sending = Connection(descriptor), threading.Lock()

    def send(unsent: list[Message]) -> None:
        with sending:
            connection.send(unsent)

    threading.Thread(target=_keep_in_touch, args=[send], daemon=True).start()
    if memory_limit_bytes:
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        limit = min(memory_limit_bytes, hard) if hard >= 0 else memory_limit_bytes
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
        os.environ[MEMORY_VARIABLE] = str(limit >> 20)
    with suppress(EOFError, ConnectionError):
        while True:
            for unsent in _gathered(chain.from_iterable(map(messages, connection.recv()))):
                send(unsent)


def _gathered(singly: Iterator[Message]) -> Iterator[list[Message]]:
    """Gather messages for a short time, so that many share a commit and a request."""
    unsent, size, due_at = [], 0, time.monotonic() + _FLUSH_S
    for message in singly:
        unsent.append(message)
        size += stored_bytes(message)
        if size >= _FLUSH_BYTES or time.monotonic() >= due_at:
            yield unsent
            unsent, size, due_at = [], 0, time.monotonic() + _FLUSH_S
    if unsent:
        yield unsent


def _keep_in_touch(send: Callable[[list[Message]], None]) -> None:
    """Send an empty list while reading makes progress, and exit when the daemon has."""
    with suppress(OSError):
        # Only the daemon holds the other end of standard input.
        while not select.select([sys.stdin], [], [], _HEARTBEAT_S)[0]:
            if take_progress():
                send([])
    os._exit(0)
