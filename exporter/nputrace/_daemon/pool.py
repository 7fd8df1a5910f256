"""Worker processes. They start when there is work, and end when there has been none for a while.

A file that exhausts memory or crashes its parser takes only its worker down.
"""

import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Protocol

from nputrace._daemon.jobs import Ended, Job, Message

_IDLE_S = 20.0
# With the daemon's own search path: the current directory may be full of other people's files.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from nputrace._daemon.worker.main import main; main(int(sys.argv[1]))"
)


class Pool(Protocol):
    def has_room(self) -> bool: ...

    def start(self, job: Job) -> None: ...

    def poll(self) -> Iterator[tuple[Job, Message]]:
        """The messages that have come. A worker waits until its last has been taken."""

    def connections(self) -> list[Connection]:
        """What to wait on for more."""

    def adjust(self, expected_jobs: int, now: float) -> None:
        """Start workers ahead of jobs, or end idle ones."""

    def close(self) -> None:
        """End all workers, and forget their jobs."""


class _Worker:
    def __init__(self) -> None:
        self.job: Job | None = None
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno()), *sys.path]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()], process_group=0
            )
            self.connection = Connection(ours.detach())

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def end(self) -> str:
        """Kill it, and describe its exit status."""
        self.connection.close()
        self._process.kill()
        self._process.communicate()
        status = self._process.returncode
        return (
            f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"status {status}"
        )


class Processes:
    def __init__(self, size: int) -> None:
        self._size = size
        self._workers: list[_Worker] = []
        self._needed_at = 0.0

    def has_room(self) -> bool:
        return len(self.connections()) < self._size

    def start(self, job: Job) -> None:
        for worker in [w for w in self._workers if not (w.job or w.is_alive())]:
            self._remove(worker)
        if all(worker.job for worker in self._workers):
            self._workers.append(_Worker())
        worker = next(worker for worker in self._workers if not worker.job)
        worker.job = job
        with suppress(ConnectionError):  # `poll` finds that it has died
            worker.connection.send(job)

    def poll(self) -> Iterator[tuple[Job, Message]]:
        for worker in list(self._workers):
            if (job := worker.job) and worker.connection.poll():
                try:
                    message = worker.connection.recv()
                except (EOFError, OSError):
                    message = Ended(death=self._remove(worker))
                if isinstance(message, Ended):
                    worker.job = None
                yield job, message

    def connections(self) -> list[Connection]:
        return [worker.connection for worker in self._workers if worker.job]

    def adjust(self, expected_jobs: int, now: float) -> None:
        if expected_jobs or self.connections():
            self._needed_at = now
            if len(self._workers) < min(expected_jobs, self._size):
                self._workers.append(_Worker())
        elif now > self._needed_at + _IDLE_S:
            self.close()

    def close(self) -> None:
        while self._workers:
            self._remove(self._workers[-1])

    def _remove(self, worker: _Worker) -> str:
        self._workers.remove(worker)
        return worker.end()
