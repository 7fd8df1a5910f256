"""A worker process: it takes jobs from a socket, and sends back what reading them gives."""

import os
import pickle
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

from nputrace._daemon.jobs import Ended, Job
from nputrace._daemon.worker.job_read import read
from nputrace._input.limits import MEMORY_VARIABLE
from nputrace._input.progress import take_progress
from nputrace._model.diagnostics import Diagnostic
from nputrace._model.traces import tune_memory_management
from nputrace._state.checkpoints import Checkpoints
from nputrace._state.database import read_only

#: Messages are gathered up to either, so that many share a commit and a request.
_FLUSH_S, _FLUSH_BYTES = 0.2, 1 << 20
_HEARTBEAT_S = 1.0


@cache
def _checkpoints(database: Path) -> Checkpoints:
    return Checkpoints(read_only(database))


def messages(
    job: Job, open_checkpoints: Callable[[Path], Checkpoints] = _checkpoints
) -> Iterator[bytes]:
    """Do one job, and yield its messages, pickled. The last is `Ended`, even after an error."""
    ended = Ended()
    try:
        yield from map(pickle.dumps, read(job, open_checkpoints(job.database)))
    except sqlite3.Error as error:
        ended.trouble = error
    except Exception as error:
        ended.failure = Diagnostic.of(job.title, error)
    yield pickle.dumps(ended)


def main(descriptor: int, memory_limit_bytes: int) -> None:
    """Take lists of jobs, and answer with lists of pickled messages, in the jobs' order."""
    tune_memory_management()
    threading.stack_size(1 << 18)  # a stack counts against the limit
    connection, sending = Connection(descriptor), threading.Lock()

    def send(pickled: list[bytes]) -> None:
        with sending:
            connection.send(pickled)

    threading.Thread(target=_keep_in_touch, args=[send], daemon=True).start()
    if memory_limit_bytes:
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        limit = min(memory_limit_bytes, hard) if hard >= 0 else memory_limit_bytes
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
        os.environ[MEMORY_VARIABLE] = str(limit >> 20)
    with suppress(EOFError, ConnectionError):
        while True:
            jobs, unsent = connection.recv(), []
            sent_at = time.monotonic()
            for message in chain.from_iterable(map(messages, jobs)):
                unsent.append(message)
                if time.monotonic() >= sent_at + _FLUSH_S or sum(map(len, unsent)) >= _FLUSH_BYTES:
                    send(unsent)
                    unsent, sent_at = [], time.monotonic()
            if unsent:
                send(unsent)


def _keep_in_touch(send: Callable[[list[bytes]], None]) -> None:
    """Send an empty list while reading makes progress, and exit when the daemon has."""
    with suppress(OSError):
        # Only the daemon holds the other end of standard input.
        while not select.select([sys.stdin], [], [], _HEARTBEAT_S)[0]:
            if take_progress():
                send([])
    os._exit(0)
