"""Do numbered tasks in other processes, and give back their messages in the tasks' order.

`concurrent.futures` returns only whole results, and cannot tell which task killed a process. Here
a task sends messages while it runs, and waits when too many of them have not been taken.
"""

import multiprocessing
import os
import pickle
import signal
import tempfile
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from nputrace._input.archives import scratch_directory
from nputrace._input.disk import keep_to_tmpdir
from nputrace._model.traces import tune_memory_management

#: It is given its number and a function that sends a message. It must pickle.
Task = Callable[[int, Callable[[Any], None]], None]

#: How much each process may send ahead of its turn.
_AHEAD_BYTES = 16 << 20
#: A process holds its messages until this much has gathered, or this long has passed since it last
#: sent any. So a short task wakes the parent only once.
_HELD_BYTES, _HELD_S = 256 << 10, 0.1
_END = b""


class ProcessDiedError(Exception):
    """The process of a task has ended. The message says how."""


class OrderedPool:
    """Runs numbered tasks in several processes, and gives back their messages in the tasks' order.

    Call `start`, then take the `messages` of each task in turn, and always `close`.
    """

    def __init__(self, tasks: int) -> None:
        self._unstarted = deque(range(tasks))
        self._processes: dict[Connection, BaseProcess] = {}
        self._idle: list[Connection] = []
        self._busy: dict[Connection, int] = {}
        self._received: dict[int, deque[bytes]] = defaultdict(deque)
        self._room_bytes = 0
        self._stack = ExitStack()

    def start(self, task: Task, size: int) -> None:
        """Start this many processes, or as many as the system allows."""
        keep_to_tmpdir()
        with suppress(OSError):
            # Their temporary files go in one directory, so that they can be killed at any time.
            scratch = str(self._stack.enter_context(scratch_directory()))
            for _ in range(size):
                ours, theirs = multiprocessing.Pipe()
                with theirs:
                    process = multiprocessing.Process(target=_serve, args=[theirs, scratch])
                    process.daemon = True
                    process.start()
                self._processes[self._stack.enter_context(ours)] = process
                self._stack.callback(_end, process)
        for connection in self._processes:  # only now, so that they all start up at once
            with suppress(OSError):
                connection.send(task)
                self._idle.append(connection)
                self._room_bytes += _AHEAD_BYTES

    def messages(self, number: int) -> Iterator[Any]:
        """Yield a task's messages, and raise what it raised. Yield none if no process is left."""
        received = self._received[number]
        self._exchange(number)
        while received or self._busy:
            if not received:
                self._exchange(number)
                continue
            if (pickled := received.popleft()) == _END:
                break
            self._room_bytes += len(pickled)
            if isinstance(message := pickle.loads(pickled), Exception):
                raise message
            yield message
        del self._received[number]

    def _exchange(self, current: int) -> None:
        """Receive messages and hand out tasks. Block only if the current task has none waiting."""
        is_needed = not self._received[current]
        heard = [
            connection
            for connection, number in self._busy.items()
            if self._room_bytes > 0 or (is_needed and number == current)
        ]
        ready = wait(heard, None if is_needed else 0) if heard else []
        for connection in filter(ready.__contains__, heard):
            received = self._received[self._busy[connection]]
            try:
                arrived = connection.recv()
            except (EOFError, OSError):
                arrived = [pickle.dumps(ProcessDiedError(_end(self._processes[connection])))]
                del self._busy[connection]
            received += arrived
            self._room_bytes -= sum(map(len, arrived))
            if arrived[-1] == _END:
                del self._busy[connection]
                self._idle.append(connection)
        while self._idle and self._unstarted:
            with suppress(OSError):  # it died between two tasks
                (connection := self._idle.pop()).send(self._unstarted[0])
                self._busy[connection] = self._unstarted.popleft()

    def close(self) -> None:
        self._stack.close()


def _end(process: BaseProcess) -> str:
    """Kill a process unless it has ended, and say how it did."""
    process.kill()
    process.join()
    status = process.exitcode or 0
    return f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"status {status}"


def _serve(connection: Connection, scratch: str) -> None:
    """Do tasks until the parent kills this process, or has itself ended."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tempfile.tempdir = scratch
    threading.Thread(target=_follow_parent, daemon=True).start()
    tune_memory_management()
    with suppress(EOFError, OSError):
        task = connection.recv()
        while True:
            _do(task, connection.recv(), connection)


def _do(task: Task, number: int, connection: Connection) -> None:
    """Do one task, and send its messages, each pickled, in lists. `_END` follows the last."""
    held: list[bytes] = []
    due_at = time.monotonic() + _HELD_S

    def send(message: object) -> None:
        nonlocal due_at
        held.append(pickle.dumps(message))
        if sum(map(len, held)) >= _HELD_BYTES or time.monotonic() >= due_at:
            connection.send(held)
            held.clear()
            due_at = time.monotonic() + _HELD_S

    try:
        task(number, send)
    except Exception as error:
        send(error)
    connection.send([*held, _END])


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
