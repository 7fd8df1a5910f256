"""Write the daemon's traces for Perfetto into a directory, as one valid file for each capture.

A file ends by naming its last batch. Appending replaces that ending, so a batch that is sent
again after a crash is recognised and not written twice. A file that a kill has torn is closed
after its last whole event, and the batch completes it. A revision removes what it replaces.
"""

import contextlib
import hashlib
import logging
import mmap
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from nputrace._export.delivery import WITHDRAWAL, Answer, Batch, Verdict
from nputrace._export.files import replacing
from nputrace._export.format_lookup import trace_format
from nputrace._export.trace_format import HOW_TO_OPEN, file_stem
from nputrace._input.disk import room_bytes

ROLL_BYTES = 256 << 20

_log = logging.getLogger(__name__)


class TraceDirectory:
    ordered = True
    max_traces_per_s = 0.0

    def __init__(
        self,
        directory: Path,
        max_bytes: int | None = None,
        roll_bytes: int = ROLL_BYTES,
        format: str = "chrome",
        private: bool = False,
    ) -> None:
        """Write to this directory. With `private`, only its owner can read it."""
        self.name = f"{format}:{directory.as_uri()}"  # so each format has a queue of its own
        self.format, self.credentials = trace_format(format), ""
        self.encoding = self.format.encoding
        before, _, after = self.format.ending.partition(b"%b")
        self._any_ending = re.compile(b"%b[0-9a-f]{32}%b" % (re.escape(before), re.escape(after)))
        #: Names no batch, since the file may end with a part of one.
        self._repaired_ending = self.format.ending % (b"0" * 32)
        self._directory, self._private = directory, private
        self._max_bytes, self._roll_bytes = max_bytes, roll_bytes
        self._used_bytes: int | None = None
        self._appending = threading.Lock()

    def __str__(self) -> str:
        return str(self._directory)

    def create(self) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        if self._private and self._directory.stat().st_mode & 0o077:
            self._directory.chmod(0o700)

    def traces_in(self, batch: Batch) -> int:
        return 0

    def halves(self, batch: Batch) -> list[Batch]:
        return []

    def directions(self, title: str, capture_id: str, search: str) -> str:
        return f"{self._files(title, capture_id)[-2]} ({HOW_TO_OPEN})"

    def send(self, batch: Batch, title: str, capture_id: str) -> Answer:
        ending = (
            self.format.ending % hashlib.blake2b(batch.body, digest_size=16).hexdigest().encode()
        )
        try:
            self.create()
            *written, following = self._files(title, capture_id)
            if batch == WITHDRAWAL:
                for path in reversed(written):
                    path.unlink(missing_ok=True)
                return Answer(Verdict.ACCEPTED)
            if len(batch.body) > room_bytes(self._directory):
                self._used_bytes = None
                self._keep_under_cap(0, written[-1])  # the cap may be new, or lower than it was
                return Answer(Verdict.BLOCKED, "is on a disk that is nearly full; make room there")
            path = written[-1]
            if not path.exists() or not self._append(path, batch.body, ending):
                written.append(path := following if path.exists() else path)
                with replacing(path, durable=True) as file:
                    file.write(self.format.beginning(batch.body) + ending)
            if replaced := self.format.replaced_by(batch.body):
                for earlier in dict.fromkeys(written):
                    self._remove_traces(earlier, replaced)
            self._keep_under_cap(len(batch.body), path)
        except OSError as error:
            return Answer(Verdict.BLOCKED, f"cannot be written: {error.strerror or error}")
        return Answer(Verdict.ACCEPTED)

    def has(self, title: str, capture_id: str) -> bool:
        return self._files(title, capture_id)[-2].is_file()

    def snapshot(self, title: str, capture_id: str) -> tuple[BinaryIO, int, bytes] | None:
        """Open a capture's current trace file for reading while the daemon may still append to it.

        Return the file, the offset of its closing bytes, and those bytes. Appending overwrites only
        the closing bytes, so the three always give a valid trace. Return None for a file that
        nputrace did not write.
        """
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            path = self._files(title, capture_id)[-2]
            file = stack.enter_context(open(path, "rb", opener=lambda p, _: os.open(p, flags)))
            with self._appending:
                size, ending = self._ending_of(file)
            if self._any_ending.fullmatch(ending) and self._is_ours(file):
                file.seek(0)
                stack.pop_all()
                return file, size, ending
        return None

    def _files(self, title: str, capture_id: str) -> list[Path]:
        """List the numbered trace files of a capture, followed by the next unused name.

        The last but one is the file to append to. For a new capture it does not exist yet.
        """
        stem = f"{file_stem(title)}.{capture_id}"
        paths = [self._directory / f"{stem}{self.format.suffix}"]
        while len(paths) == 1 or os.path.lexists(paths[-1]):
            paths.append(self._directory / f"{stem}.{len(paths) + 1}{self.format.suffix}")
        return paths

    def repair(self) -> None:
        """Make every file that a kill has torn valid again."""
        for path in self._directory.glob(f"*{self.format.suffix}"):
            with contextlib.suppress(OSError), _locked(path) as file:
                if self._repair(file):
                    _log.warning("repaired %s, which was left in the middle of a write", path)

    def _append(self, path: Path, body: bytes, ending: bytes) -> bool:
        """Append a batch. Return False if the file is full, or another program changed it."""
        with self._appending, _locked(path) as file:
            self._repair(file)
            position, old_ending = self._ending_of(file)
            if old_ending == ending:
                return True
            if old_ending == self._repaired_ending:
                start = file.seek(max(position - len(body), 0))
                body = body[self.format.overlap(file.read(position - start), body) :]
            elif (
                not self._any_ending.fullmatch(old_ending)
                or position + len(body) > self._roll_bytes
            ):
                return False
            try:
                _replace_end(file, position, body + ending)
                os.fsync(file.fileno())
            except OSError:
                _replace_end(file, position, old_ending)
                raise
        return True

    def _ending_of(self, file: BinaryIO) -> tuple[int, bytes]:
        position = max(file.seek(0, os.SEEK_END) - len(self._repaired_ending), 0)
        return file.seek(position), file.read(len(self._repaired_ending))

    def _is_ours(self, file: BinaryIO) -> bool:
        file.seek(0)
        return file.read(len(self.format.mark)) == self.format.mark

    def _repair(self, file: BinaryIO) -> bool:
        _, ending = self._ending_of(file)
        is_whole = self._any_ending.fullmatch(ending) or ending.endswith(self.format.tail)
        if is_whole or not self._is_ours(file):
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            position = self.format.end_of_last_event(content)
        if position:
            _replace_end(file, position, self._repaired_ending)
        return bool(position)

    def _remove_traces(self, path: Path, replaced: set[str]) -> None:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            ours = self._any_ending.fullmatch(self._ending_of(file)[1]) and self._is_ours(file)
            if ours and self.format.holds(file, replaced):
                file.seek(0)
                with replacing(path, durable=True) as rewritten:
                    rewritten.writelines(self.format.without(file, replaced))

    def _keep_under_cap(self, added_bytes: int, current: Path) -> None:
        if self._max_bytes is None:
            return
        if self._used_bytes is not None and self._used_bytes + added_bytes <= self._max_bytes:
            self._used_bytes += added_bytes
            return
        paths = self._directory.glob(f"*{self.format.suffix}")
        files = [(path.lstat(), path) for path in paths if path.is_file()]  # no pipe or dead link
        self._used_bytes = sum(status.st_size for status, _ in files)
        if self._used_bytes <= self._max_bytes:
            return
        for status, path in sorted(files, key=lambda pair: pair[0].st_mtime_ns):
            # Free a tenth at once, so that a full directory is not listed for every batch.
            if self._used_bytes <= self._max_bytes * 0.9:
                break
            with contextlib.suppress(OSError):
                with path.open("rb") as file:
                    ours = self._is_ours(file)
                if ours and path != current:
                    path.unlink()
                    self._used_bytes -= status.st_size
                    _log.warning("deleted %s to stay under the size cap", path)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    """Open a file under an exclusive lock.

    Daemons may share a directory, and one must not repair a file that another is appending to.
    """
    import fcntl

    flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(path, "r+b", buffering=0, opener=lambda name, _: os.open(name, flags)) as file:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def _replace_end(file: BinaryIO, position: int, content: bytes) -> None:
    """Replace the end of a file. Truncating first means that a kill leaves no stale bytes."""
    file.seek(file.truncate(position))
    rest = memoryview(content)
    while rest:
        rest = rest[file.write(rest) :]
