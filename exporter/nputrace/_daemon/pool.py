"""Worker processes. They start when there is work, and end when there has been none for a while.

A file that exhausts memory or crashes its parser takes only its worker down.
"""

import pickle
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from nputrace._daemon.jobs import Ended, Job, Message

_IDLE_S = 20.0
# With the daemon's own search path: the current directory may be full of other people's files.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from nputrace._daemon.worker.main import main; main(*map(int, sys.argv[1].split(',')))"
)


class _Worker:
    def __init__(self, memory_limit_bytes: int | None) -> None:
        self.jobs: deque[Job] = deque()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            arguments = f"{theirs.fileno()},{memory_limit_bytes or 0}"
            command = [sys.executable, "-P", "-c", _PROGRAM, arguments, *sys.path]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()], process_group=0
            )
            self.connection = Connection(ours.detach())

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def end(self) -> int:
        """Kill it, and return its exit status."""
        self.connection.close()
        self._process.kill()
        self._process.communicate()
        return self._process.returncode


class Pool:
    def __init__(self, size: int, memory_limit_bytes: int | None = None) -> None:
        self._size, self._memory_limit_bytes = size, memory_limit_bytes
        self._workers: list[_Worker] = []
        self._needed_at = 0.0

    def has_room(self) -> bool:
        return len(self.connections()) < self._size

    def start(self, jobs: list[Job]) -> None:
        """Give these to one worker, which reads them in order."""
        for worker in [w for w in self._workers if not (w.jobs or w.is_alive())]:
            self._remove(worker)
        if all(worker.jobs for worker in self._workers):
            self._workers.append(_Worker(self._memory_limit_bytes))
        worker = next(worker for worker in self._workers if not worker.jobs)
        worker.jobs += jobs
        with suppress(ConnectionError):  # `poll` finds that it has died
            worker.connection.send(jobs)

    def poll(self) -> Iterator[tuple[Job, Message]]:
        """The messages that have come. A worker waits until its last have been taken."""
        ready = wait(self.connections(), 0)
        for worker in [worker for worker in self._workers if worker.connection in ready]:
            try:
                messages = list(map(pickle.loads, worker.connection.recv()))
            except (EOFError, OSError):
                messages = [Ended(exit_status=self._remove(worker))] * len(worker.jobs)
            for message in messages:
                job = worker.jobs.popleft() if isinstance(message, Ended) else worker.jobs[0]
                yield job, message

    def connections(self) -> list[Connection]:
        """What to wait on for more messages."""
        return [worker.connection for worker in self._workers if worker.jobs]

    def adjust(self, expected_jobs: int, now: float) -> None:
        """Start workers ahead of jobs, or end idle ones."""
        if expected_jobs or self.connections():
            self._needed_at = now
            if len(self._workers) < min(expected_jobs, self._size):
                self._workers.append(_Worker(self._memory_limit_bytes))
        elif now > self._needed_at + _IDLE_S:
            self.close()

    def close(self) -> None:
        """End all workers, and forget their jobs."""
        while self._workers:
            self._remove(self._workers[-1])

    def _remove(self, worker: _Worker) -> int:
        self._workers.remove(worker)
        return worker.end()
