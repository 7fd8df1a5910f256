"""Run a command with its profiler turned on, show its output, and collect the profiler's files.

Each format's *recipe* says which options and variables turn its profiler on.
"""

import os
import selectors
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from nputrace._record.directory import RecordError, RunDirectory
from nputrace._record.machine import describe_board
from nputrace._record.program import handling, is_in_the_foreground
from nputrace._record.script import command_line, mark_of
from nputrace.formats import Recipe

_CONSOLE = "console.log"
_LONGEST_LINE = 1 << 20
#: The parts of the script's standard output, between its marks.
_LOGIN, _READINGS, _PROGRAM, _STATUS, _TAR = range(5)


class _Echo:
    """Copies a program's output to the user at once, and to a log in whole lines.

    Standard output and error share the log, and whole lines keep them from mixing there.
    """

    def __init__(self, stream: IO[bytes], log: IO[bytes]) -> None:
        self._stream, self._log, self._held = stream, log, b""

    def write(self, data: bytes) -> None:
        with suppress(OSError):  # the capture goes on when its reader has had enough
            self._stream.write(data)
            self._stream.flush()
        lines, end, self._held = (self._held + data).rpartition(b"\n")
        self._log.write(lines + end)
        if len(self._held) > _LONGEST_LINE:
            self.close()

    def close(self) -> None:
        self._log.write(self._held)
        self._held = b""


class _ScriptOutput:
    """Splits the wrapper script's standard output into its parts, at the markers that it prints.

    The parts are any login text, the machine's readings, the program's output, its exit status, and
    a tar of the capture.
    """

    def __init__(self, mark: bytes, program: _Echo, tar: IO[bytes]) -> None:
        self.part, self.texts = _LOGIN, {_READINGS: b"", _STATUS: b""}
        self._mark, self._program, self._tar, self._held = mark, program, tar, b""

    def write(self, data: bytes) -> None:
        data, self._held = self._held + data, b""
        while self.part != _TAR and self._mark in data:
            before, _, data = data.partition(self._mark)
            self._add(before)
            self.part += 1
        start = data.rfind(self._mark[:1])
        if self.part != _TAR and start >= 0 and self._mark.startswith(data[start:]):
            data, self._held = data[:start], data[start:]
        self._add(data)

    def _add(self, data: bytes) -> None:
        if self.part in self.texts:
            self.texts[self.part] += data
        else:
            (self._tar if self.part == _TAR else self._program).write(data)


def run_command(
    command: Sequence[str],
    recipe: Recipe,
    via: Sequence[str],
    run: RunDirectory,
    say: Callable[[str], None],
) -> tuple[int, bool]:
    """Run a command under its profiler, here or through `via`, and put its capture in `run`.

    Return the exit status, and whether a signal came. A partial capture is kept too.
    """
    if os.name != "posix":
        raise RecordError("a recipe needs a POSIX shell on this machine too; use WSL", 2)
    token, console = os.urandom(8).hex(), run.path / f".{_CONSOLE}"
    with ExitStack() as stack:
        log = stack.enter_context(console.open("wb"))
        tar = stack.enter_context(tempfile.TemporaryFile(dir=run.path))
        printed, errors = (_Echo(stream.buffer, log) for stream in (sys.stdout, sys.stderr))
        output = _ScriptOutput(mark_of(token), printed, tar)
        theirs, ours = os.pipe()
        signals = stack.enter_context(open(ours, "wb", buffering=0))  # noqa: PTH123 (a descriptor)
        signals.write(b"\n")  # it shows the script that this input reaches it
        line = command_line(command, recipe, token, None if via else (run.path, theirs))
        process = stack.enter_context(_start(via, line, theirs))
        stack.callback(signals.close)
        with _forwarding(process, signals, output, bool(via)) as received:
            _pump(process, output, errors)
        printed.close()
        errors.close()
        status_text, _, readings = output.texts[_STATUS].decode(errors="replace").partition("\n")
        run.describe(describe_board(readings or output.texts[_READINGS].decode(errors="replace")))
        is_whole = output.part == _TAR and (not via or _unpack(tar, run.path))
    status = int(status_text) if status_text.strip().isdecimal() else 0
    if not is_whole:
        ended = f"{via[0] if via else 'sh'} ended with status {process.returncode}"
        if output.part == _LOGIN:
            raise RecordError(f"{ended} before the program began")
        say(f"error: {ended} before the whole capture had arrived; what did arrive is kept")
        status = status or max(process.returncode, 1)
    has_files = any(path != console for path in run.path.iterdir())
    if console.stat().st_size and (recipe.console or not has_files):
        console.rename(run.path / (_CONSOLE if not (run.path / _CONSOLE).exists() else token))
    return status, bool(received)


def _start(via: Sequence[str], line: str, signals: int) -> "subprocess.Popen[bytes]":
    """Start a shell command line, on this machine or through a command such as ssh (`via`).

    If there is a terminal, the child stays in this process group, so that it can ask for a
    password.
    """
    shell, has_terminal = via or ("sh", "-c"), is_in_the_foreground()
    # The connection must outlive Ctrl-C, to bring the capture back. It inherits this setting.
    on_interrupt = signal.SIG_IGN if via and has_terminal else signal.SIG_DFL
    try:
        with handling([signal.SIGINT], on_interrupt):
            return subprocess.Popen(
                [*shell, line],
                stdin=signals if via else None,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=() if via else (signals,),
                start_new_session=not has_terminal,
            )
    except OSError as error:
        raise RecordError(f"{shell[0]} cannot be run: {error.strerror}", 127) from None
    finally:
        os.close(signals)


@contextmanager
def _forwarding(
    process: "subprocess.Popen[bytes]", signals: IO[bytes], output: _ScriptOutput, is_remote: bool
) -> Iterator[list[int]]:
    """Forward signals such as Ctrl-C to the profiled program, and yield the list of those received.

    A second signal kills the program. A third also kills the wrapper script, and so loses the
    capture.
    """
    received: list[int] = []

    def forward(number: int, frame: object) -> None:
        received.append(number)
        has_it_too = number == signal.SIGINT and not is_remote and is_in_the_foreground()
        with suppress(OSError):
            if len(received) > 2 or output.part == _LOGIN:
                process.kill()
            elif len(received) == 2:
                signals.write(b"KILL\n")
            elif not has_it_too:
                signals.write(signal.Signals(number).name.removeprefix("SIG").encode() + b"\n")

    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    with handling([n for n in numbers if signal.getsignal(n) != signal.SIG_IGN], forward):
        yield received


def _pump(process: "subprocess.Popen[bytes]", output: _ScriptOutput, errors: _Echo) -> None:
    """Copy a process's output to `output` and `errors` until the process ends.

    It does not wait for the pipes to close, since a background child may keep them open.
    """
    assert process.stdout
    assert process.stderr
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, output)
        selector.register(process.stderr, selectors.EVENT_READ, errors)
        has_ended = False
        while selector.get_map() and not has_ended:
            has_ended = process.poll() is not None
            for key, _ in selector.select(0.1):
                if data := os.read(key.fd, 1 << 20):  # which is all that a pipe can hold
                    key.data.write(data)
                else:
                    selector.unregister(key.fileobj)
    process.wait()


def _unpack(tar: IO[bytes], directory: Path) -> bool:
    """Extract a tar's regular files into a directory, and return whether the tar was complete.

    The files get this machine's current time, since the board's clock may be wrong.
    """
    size = tar.tell()
    tar.seek(0)
    with suppress(tarfile.TarError), tarfile.open(fileobj=tar, mode="r|") as archive:
        for member in archive:
            parts = [part for part in PurePosixPath(member.name).parts if part.strip("/.")]
            if member.isfile() and parts and (content := archive.extractfile(member)):
                path = directory.joinpath(*parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file, tarfile.BLOCKSIZE * 32)
        return archive.offset + tarfile.BLOCKSIZE <= size  # an empty block marks the end
    return False
