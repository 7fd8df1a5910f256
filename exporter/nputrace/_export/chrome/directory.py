"""A directory of Chrome traces: one file per capture, valid JSON at rest.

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

from nputrace._export.chrome import editing
from nputrace._export.chrome.encoder import HOW_TO_OPEN, TAIL, ChromeEncoder, beginning
from nputrace._export.delivery import Answer, Batch, Encoder, Encoding, Verdict
from nputrace._export.files import replacing
from nputrace._model.traces import OWN_OUTPUT_MARK

ROLL_BYTES = 256 << 20
_SUFFIX = ".perfetto.json"
_ENDING = b'\n],"lastBatch":"%b"}\n'
_ENDING_BYTES = len(_ENDING % bytes(32))
_ANY_ENDING = re.compile(rb'\n\],"lastBatch":"[0-9a-f]{32}"\}\n')
#: Names no batch, since the file may end with a part of one.
_REPAIRED_ENDING = _ENDING % (b"0" * 32)

_log = logging.getLogger(__name__)


def _encoder(title: str, memo: bytes | None) -> Encoder:
    return ChromeEncoder(title, memo=memo)


class ChromeDirectory:
    ordered = True

    def __init__(
        self, directory: Path, max_bytes: int | None = None, roll_bytes: int = ROLL_BYTES
    ) -> None:
        self.name = f"chrome:{directory.as_uri()}"
        self.encoding: Encoding = _encoder
        self._directory = directory
        self._max_bytes, self._roll_bytes = max_bytes, roll_bytes
        self._used_bytes: int | None = None
        self._appending = threading.Lock()

    def __str__(self) -> str:
        return str(self._directory)

    def halves(self, batch: Batch) -> list[Batch]:
        return []

    def directions(self, title: str, capture_id: str, search: str) -> str:
        return f"{self._files(title, capture_id)[-2]} ({HOW_TO_OPEN})"

    def send(self, batch: Batch, title: str, capture_id: str) -> Answer:
        ending = _ENDING % hashlib.blake2b(batch.body, digest_size=16).hexdigest().encode()
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            *written, following = self._files(title, capture_id)
            path = written[-1]
            if not path.exists() or not self._append(path, batch.body, ending):
                written.append(path := following if path.exists() else path)
                with replacing(path, durable=True) as file:
                    file.write(beginning(batch.body) + ending)
            if replaced := editing.replaced_by(batch.body):
                for earlier in dict.fromkeys(written):
                    _remove_traces(earlier, replaced)
            self._keep_under_cap(len(batch.body), path)
        except OSError as error:
            return Answer(Verdict.BLOCKED, f"cannot be written: {error.strerror or error}")
        return Answer(Verdict.ACCEPTED)

    def has(self, title: str, capture_id: str) -> bool:
        return self._files(title, capture_id)[-2].is_file()

    def snapshot(self, title: str, capture_id: str) -> tuple[BinaryIO, int, bytes] | None:
        """A capture's current file if it was written here: open, its size, and its ending.

        Appending changes only the ending, so these make a whole trace even if it grows meanwhile.
        """
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            path = self._files(title, capture_id)[-2]
            file = stack.enter_context(open(path, "rb", opener=lambda p, _: os.open(p, flags)))
            with self._appending:
                size = file.seek(-_ENDING_BYTES, os.SEEK_END)
                ending = file.read(_ENDING_BYTES)
            file.seek(0)
            if _ANY_ENDING.fullmatch(ending) and file.peek().startswith(OWN_OUTPUT_MARK.encode()):
                stack.pop_all()
                return file, size, ending
        return None

    def _files(self, title: str, capture_id: str) -> list[Path]:
        """The capture's files up to its current one, which may not exist yet, and then the next."""
        stem = re.sub(r"[^\w.-]+", "_", title).encode()[-120:].decode(errors="ignore")
        stem = f"{stem.lstrip('.-')}.{capture_id}"
        paths = [self._directory / f"{stem}{_SUFFIX}"]
        while len(paths) == 1 or os.path.lexists(paths[-1]):
            paths.append(self._directory / f"{stem}.{len(paths) + 1}{_SUFFIX}")
        return paths

    def repair(self) -> None:
        """Make every file that a kill has torn valid again."""
        for path in self._directory.glob(f"*{_SUFFIX}"):
            with contextlib.suppress(OSError), _locked(path) as file:
                if _repair(file):
                    _log.warning("repaired %s, which was left in the middle of a write", path)

    def _append(self, path: Path, body: bytes, ending: bytes) -> bool:
        """Return False if the file is full, or was changed by something else."""
        with self._appending, _locked(path) as file:
            _repair(file)
            position, old_ending = _ending_of(file)
            if old_ending == ending:
                return True
            if old_ending == _REPAIRED_ENDING:
                start = file.seek(max(position - len(body), 0))
                body = body[editing.overlap(file.read(position - start), body) :]
            elif not _ANY_ENDING.fullmatch(old_ending) or position + len(body) > self._roll_bytes:
                return False
            try:
                _replace_end(file, position, body + ending)
                os.fsync(file.fileno())
            except OSError:
                _replace_end(file, position, old_ending)
                raise
        return True

    def _keep_under_cap(self, added_bytes: int, current: Path) -> None:
        if self._max_bytes is None:
            return
        if self._used_bytes is not None and self._used_bytes + added_bytes <= self._max_bytes:
            self._used_bytes += added_bytes
            return
        files = [(path.stat(), path) for path in self._directory.glob(f"*{_SUFFIX}")]
        self._used_bytes = sum(status.st_size for status, _ in files)
        if self._used_bytes <= self._max_bytes:
            return
        for status, path in sorted(files, key=lambda pair: pair[0].st_mtime_ns):
            # Free a tenth at once, so that a full directory is not listed for every batch.
            if self._used_bytes <= self._max_bytes * 0.9:
                break
            with contextlib.suppress(OSError):
                with path.open("rb") as file:
                    ours = _is_ours(file)
                if ours and path != current:
                    path.unlink()
                    self._used_bytes -= status.st_size
                    _log.warning("deleted %s to stay under the size cap", path)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    """Daemons may share a directory, and one must not repair what another is appending to."""
    import fcntl

    flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(path, "r+b", buffering=0, opener=lambda name, _: os.open(name, flags)) as file:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def _ending_of(file: BinaryIO) -> tuple[int, bytes]:
    return file.seek(max(file.seek(0, os.SEEK_END) - _ENDING_BYTES, 0)), file.read()


def _is_ours(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(len(OWN_OUTPUT_MARK)) == OWN_OUTPUT_MARK.encode()


def _replace_end(file: BinaryIO, position: int, content: bytes) -> None:
    """Cut first, so that a kill leaves only a beginning of the new content."""
    file.seek(file.truncate(position))
    rest = memoryview(content)
    while rest:
        rest = rest[file.write(rest) :]


def _repair(file: BinaryIO) -> bool:
    _, ending = _ending_of(file)
    if _ANY_ENDING.fullmatch(ending) or ending.endswith(TAIL) or not _is_ours(file):
        return False
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        position = editing.end_of_last_event(content)
    if position:
        _replace_end(file, position, _REPAIRED_ENDING)
    return bool(position)


def _remove_traces(path: Path, replaced: set[str]) -> None:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if not (_ANY_ENDING.fullmatch(_ending_of(file)[1]) and _is_ours(file)):
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            has_any = any(content.find(f'_id":"{name}"'.encode(), 0) >= 0 for name in replaced)
        if has_any:
            file.seek(0)
            with replacing(path, durable=True) as rewritten:
                rewritten.writelines(editing.without(file, replaced))
