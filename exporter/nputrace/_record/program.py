"""Run a Python program with the profiling hook installed, and send its captures while it runs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nputrace._config import Settings
from nputrace._config.endpoints import Endpoint
from nputrace._export.files import replacing
from nputrace._model.records import SIDECAR_SUFFIX
from nputrace._record import hook
from nputrace._record.machine import describe_machine

_POLL_S = 2.0
#: While temporary captures of this size wait for a backend, the program profiles no more calls.
MAX_WAITING_BYTES = 1 << 30
#: The state remembers every inference. Once their captures are gone, a large one is begun anew.
_MAX_STATE_BYTES = 32 << 20
_FORWARDED = "SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"


@dataclass
class Delivery:
    """Sends a directory's captures to OTLP endpoints, in the way that `watch --once` does."""

    endpoints: Mapping[str, Endpoint]
    settings: Settings
    #: Whether a capture is removed once it has been delivered.
    is_temporary: bool
    #: How many captures the endpoints have accepted, and the paths of those that they have not.
    delivered: int = 0
    undelivered: frozenset[Path] = frozenset()

    def __post_init__(self) -> None:
        self._handled: set[Path] = set()
        self._refused: set[Path] = set()

    def send(self, directory: Path, state: Path) -> None:
        """Send the captures that are not sent yet. After an outage, the next call tries again."""
        sidecars = directory.glob(f"*{SIDECAR_SUFFIX}")
        captures = {Path(str(path).removesuffix(SIDECAR_SUFFIX)) for path in sidecars}
        new = set(filter(Path.exists, captures - self._handled))
        self.undelivered = frozenset(new | self._refused)
        if not new or (accepted := self._accepted(new, directory, state)) is None:
            return
        self.delivered += len(accepted)
        self._refused |= new - accepted
        self.undelivered = frozenset(self._refused)
        self._handled |= new - accepted if self.is_temporary else new
        if self.is_temporary:
            for capture in accepted:
                capture.unlink()
                Path(f"{capture}{SIDECAR_SUFFIX}").unlink()
            # A capture that came during this delivery may have been sent with the others.
            is_empty = set(directory.glob("[!.]*[0-9].json")) <= self._refused
            if is_empty and _size_of(state) > _MAX_STATE_BYTES:
                shutil.rmtree(state)

    def _accepted(self, captures: set[Path], directory: Path, state: Path) -> set[Path] | None:
        """Run the daemon once, and return those of the captures that every endpoint accepted.

        Return None if spans are still queued, as during an outage.
        """
        from nputrace._config.roots import Root
        from nputrace._daemon.loop import Daemon
        from nputrace._daemon.plan import WatchPlan
        from nputrace._export.otlp.destination import Otlp
        from nputrace._state.database import State

        destinations = [Otlp(endpoint, name) for name, endpoint in self.endpoints.items()]
        plan = WatchPlan([Root(directory, self.settings)], [*destinations], settle_s=0, workers=1)
        with closing(State(state)) as database, closing(Daemon(plan, database)) as daemon:
            daemon.run_once()
            senders = daemon.health.senders.values()
            if daemon.health.paused or any(sender.queued_bytes for sender in senders):
                return None
            if any(sender.counts["rejected"] for sender in senders):
                return set()
            versions = database.checkpoints.versions([each.name for each in destinations])
            return captures & {Path(path) for path, (_, is_done) in versions if is_done}


def _size_of(directory: Path) -> int:
    size = 0
    for path in directory.glob("*"):
        with suppress(OSError):  # the program renames its files meanwhile
            size += path.stat().st_size
    return size


@contextmanager
def hooked(
    directory: Path,
    say: Callable[[str], None],
    *,
    sample: float = 1.0,
    names: Mapping[str, str] | None = None,
    delivery: Delivery | None = None,
) -> Iterator[dict[str, str]]:
    """Yield environment variables that make Python programs write captures into `directory`.

    Meanwhile a thread prints their warnings and runs any `delivery`. Nothing else may use the
    directory. `names` has the model, board and run that the user gave.
    """
    directory, ended, said = directory.resolve(), threading.Event(), set[str]()
    orders = {"directory": os.fspath(directory), "name": hook.new_name(), "sample": sample}

    def give_orders() -> None:
        with replacing(exchange / hook.ORDERS) as file:
            sidecar = describe_machine() | dict(names or {})
            file.write(json.dumps({**orders, "sidecar": sidecar}).encode())

    def attend() -> None:
        messages = (exchange / hook.WARNINGS).read_text(errors="replace").splitlines()
        try:
            if delivery and delivery.is_temporary:
                if _size_of(directory) > MAX_WAITING_BYTES:
                    (exchange / hook.PAUSE).touch()
                    messages.append("no calls are profiled while 1 GiB of captures is undelivered")
                else:
                    (exchange / hook.PAUSE).unlink(missing_ok=True)
            give_orders()
            if delivery:
                delivery.send(directory, exchange / "state")
        except Exception as error:  # the program must go on
            messages.append(f"captures are not being delivered: {error}")
        for message in dict.fromkeys(messages):
            if message not in said:
                said.add(message)
                say(f"warning: {message}")

    def attend_until_the_end() -> None:
        while not ended.wait(_POLL_S):
            with suppress(OSError):
                attend()

    with tempfile.TemporaryDirectory(prefix="nputrace-", ignore_cleanup_errors=True) as name:
        exchange = Path(name)
        (exchange / hook.WARNINGS).touch()
        give_orders()
        path = os.pathsep.join(filter(None, (hook.STARTUP, os.environ.get("PYTHONPATH"))))
        (thread := threading.Thread(target=attend_until_the_end, daemon=True)).start()
        try:
            yield {**os.environ, "PYTHONPATH": path, hook.VARIABLE: name}
        finally:
            ended.set()
            thread.join()
        attend()
        for unfinished in directory.glob(f".*-{orders['name']}-*"):  # of killed processes
            unfinished.unlink(missing_ok=True)


def run_program(
    command: Sequence[str], directory: Path, say: Callable[[str], None], **options: Any
) -> tuple[int, bool]:
    """Run a program on this process's own streams, with the options of `hooked`.

    Return its exit status as a shell would give it, and whether a signal came. Raise OSError if it
    cannot be started.
    """
    received: list[int] = []

    def forward(number: int, frame: object) -> None:
        received.append(number)
        if not (signal.Signals(number).name in ("SIGINT", "SIGQUIT") and is_in_the_foreground()):
            process.send_signal(number)

    with hooked(directory, say, **options) as environment:
        # Inherited descriptors, such as a listening socket, are the program's too.
        process = subprocess.Popen(command, env=environment, stdout=sys.stdout, close_fds=False)
        numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
        with handling(numbers, forward):
            status = process.wait()
    return status if status >= 0 else 128 - status, bool(received)


@contextmanager
def handling(numbers: Sequence[int], handler: Any) -> Iterator[None]:
    """Install a handler for these signals during a `with` block, and then restore the old ones."""
    with ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def is_in_the_foreground() -> bool:
    """Return whether this process is in a terminal's foreground, where Ctrl-C reaches children."""
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
