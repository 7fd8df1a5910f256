"""A worker process: it takes jobs from a socket, and sends back what reading them gives."""

import errno
import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path

from nputrace._daemon.jobs import Ended, Job, Message
from nputrace._daemon.worker.reading import read
from nputrace._model.diagnostics import Diagnostic
from nputrace._model.traces import reduce_gc_frequency
from nputrace._state.checkpoints import Checkpoints
from nputrace._state.database import read_only

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@cache
def _checkpoints(database: Path) -> Checkpoints:
    return Checkpoints(read_only(database))


def messages(
    job: Job, open_checkpoints: Callable[[Path], Checkpoints] = _checkpoints
) -> Iterator[Message]:
    try:
        yield from read(job, open_checkpoints(job.database))
    except sqlite3.Error as error:
        yield Ended(trouble=error)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            yield Ended(trouble=error)
        else:
            yield Ended(Diagnostic.of(job.title, error))
    else:
        yield Ended()


def main(descriptor: int) -> None:
    reduce_gc_frequency()
    threading.Thread(target=_exit_with_the_daemon, daemon=True).start()
    with suppress(EOFError, ConnectionError), Connection(descriptor) as connection:
        while True:
            for message in messages(connection.recv()):
                connection.send(message)


def _exit_with_the_daemon() -> None:
    os.read(sys.stdin.fileno(), 1)  # only the daemon holds the other end
    os._exit(0)
