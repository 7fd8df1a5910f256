"""Run worker processes, which start when there is work and end after a while without any.

A file that exhausts memory or crashes its parser takes only its worker down. A worker that
makes no progress is killed. Its deadline grows with the time that it has worked on its job, since
a reader that has taken long to load a large file may also take long to sort it.
"""

import os
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path

from nputrace._daemon.jobs import Ended, Job, Message

_IDLE_S, _SILENT_S = 20.0, 5.0
#: A killed process may not end while it waits for a disk.
_EXIT_S = 1.0
# A worker uses the daemon's import path, since the current directory may hold anyone's files.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from nputrace._daemon.worker.main import main; main(*map(int, sys.argv[1].split(',')))"
)


class _Worker:
    def __init__(self, memory_limit_bytes: int | None, scratch: Path) -> None:
        self.jobs: deque[Job] = deque()
        #: When its current job began, and when it last showed progress.
        self.began_at = self.heard_at = 0.0
        with suppress(OSError):
            scratch.mkdir(mode=0o700, exist_ok=True)
        environment = {**os.environ, "TMPDIR": os.environ.get("TMPDIR") or str(scratch)}
        ours, theirs = socket.socketpair()
        with ours, theirs:
            arguments = f"{theirs.fileno()},{memory_limit_bytes or 0}"
            command = [sys.executable, "-P", "-c", _PROGRAM, arguments, *sys.path]
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                process_group=0,
                env=environment,
            )
            self.connection = Connection(ours.detach())

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def is_stalled(self, now: float) -> bool:
        worked_s = self.heard_at - self.began_at
        return now > self.heard_at + self.jobs[0].timeout_s + 2 * worked_s

    def end(self) -> int | None:
        """Kill the process, and return its exit status."""
        self.connection.close()
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=_EXIT_S)
        return self._process.returncode


class Pool:
    def __init__(
        self,
        size: int,
        memory_limit_bytes: int | None,
        scratch: Path,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Set up a pool of at most `size` workers, without starting any.

        Workers keep temporary files in `scratch` unless TMPDIR is set, since /tmp is often memory.
        """
        self._size, self._clock = size, clock
        self._new_worker = partial(_Worker, memory_limit_bytes, scratch)
        self._workers: list[_Worker] = []
        self._needed_at = 0.0

    def has_room(self) -> bool:
        """Return whether another job can start now.

        One extra worker is allowed while all the others show no progress, so that hung reads block
        no other capture.
        """
        busy, now = [worker for worker in self._workers if worker.jobs], self._clock()
        all_silent = all(now > worker.heard_at + _SILENT_S for worker in busy)
        return len(busy) < (self._size + 1 if all_silent else self._size)

    def start(self, jobs: list[Job]) -> None:
        """Give these jobs to one worker, which does them in order."""
        for worker in [w for w in self._workers if not (w.jobs or w.is_alive())]:
            self._remove(worker)
        if all(worker.jobs for worker in self._workers):
            self._workers.append(self._new_worker())
        worker = next(worker for worker in self._workers if not worker.jobs)
        worker.jobs += jobs
        worker.began_at = worker.heard_at = self._clock()
        with suppress(ConnectionError):  # `poll` finds that it has died
            worker.connection.send(jobs)

    def poll(self) -> Iterator[tuple[Job, Message]]:
        """Yield the messages that have arrived. A worker blocks until its messages are taken."""
        ready, now = wait(self.connections(), 0), self._clock()
        for worker in [worker for worker in self._workers if worker.jobs]:
            for message in self._messages(worker, worker.connection in ready, now):
                if isinstance(message, Ended):
                    worker.began_at = now
                    yield worker.jobs.popleft(), message
                else:
                    yield worker.jobs[0], message

    def _messages(self, worker: _Worker, is_ready: bool, now: float) -> list[Message]:
        if is_ready:
            worker.heard_at = now
            try:
                return list(worker.connection.recv())
            except (EOFError, OSError):
                return [Ended(exit_status=self._remove(worker) or 0)] * len(worker.jobs)
        if worker.is_stalled(now):
            self._remove(worker)
            return [Ended(stalled_s=now - worker.heard_at)] * len(worker.jobs)
        return []

    def connections(self) -> list[Connection]:
        """Return the connections of the busy workers, to wait on for more messages."""
        return [worker.connection for worker in self._workers if worker.jobs]

    def adjust(self, expected_jobs: int, now: float) -> None:
        """Start a worker if jobs are expected soon, or end workers that have long been idle.

        A worker that is started early has done its imports by the time that its first job is due.
        """
        if expected_jobs or self.connections():
            self._needed_at = now
            if len(self._workers) < min(expected_jobs, self._size):
                self._workers.append(self._new_worker())
        elif now > self._needed_at + _IDLE_S:
            self.close()

    def close(self) -> None:
        """End all workers, and forget their jobs."""
        while self._workers:
            self._remove(self._workers[-1])

    def _remove(self, worker: _Worker) -> int | None:
        self._workers.remove(worker)
        return worker.end()
