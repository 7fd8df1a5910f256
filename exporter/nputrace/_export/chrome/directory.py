"""A directory of Chrome traces: one file per capture, valid JSON at rest.

A file ends by naming its last batch. Appending replaces that ending, so a batch that is sent
again after a crash is recognised and not written twice.
"""

import contextlib
import hashlib
import logging
import os
import re
import threading
from itertools import count
from pathlib import Path
from typing import BinaryIO

from nputrace._export.chrome.encoder import HOW_TO_OPEN, ChromeEncoder, beginning
from nputrace._export.delivery import Answer, Batch, Encoder, Encoding, Verdict
from nputrace._export.files import replacing
from nputrace._model.traces import OWN_OUTPUT_MARK

ROLL_BYTES = 256 << 20
_SUFFIX = ".perfetto.json"
_ENDING = b'\n],"lastBatch":"%b"}\n'
_ENDING_BYTES = len(_ENDING % bytes(32))
_ANY_ENDING = re.compile(rb'\n\],"lastBatch":"[0-9a-f]{32}"\}\n')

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
        return f"{self._files(title, capture_id)[0]} ({HOW_TO_OPEN})"

    def send(self, batch: Batch, title: str, capture_id: str) -> Answer:
        ending = _ENDING % hashlib.blake2b(batch.body, digest_size=16).hexdigest().encode()
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            path, following = self._files(title, capture_id)
            if not path.exists() or not self._append(path, batch.body, ending):
                path = following if path.exists() else path
                with replacing(path, durable=True) as file:
                    file.write(beginning(batch.body) + ending)
            self._keep_under_cap(len(batch.body), path)
        except OSError as error:
            return Answer(Verdict.BLOCKED, f"cannot be written: {error.strerror or error}")
        return Answer(Verdict.ACCEPTED)

    def has(self, title: str, capture_id: str) -> bool:
        return self._files(title, capture_id)[0].is_file()

    def snapshot(self, title: str, capture_id: str) -> tuple[BinaryIO, int, bytes] | None:
        """A capture's current file if it was written here: open, its size, and its ending.

        Appending changes only the ending, so these make a whole trace even if it grows meanwhile.
        """
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            path = self._files(title, capture_id)[0]
            file = stack.enter_context(open(path, "rb", opener=lambda p, _: os.open(p, flags)))
            with self._appending:
                size = file.seek(-_ENDING_BYTES, os.SEEK_END)
                ending = file.read(_ENDING_BYTES)
            file.seek(0)
            if _ANY_ENDING.fullmatch(ending) and file.peek().startswith(OWN_OUTPUT_MARK.encode()):
                stack.pop_all()
                return file, size, ending
        return None

    def _files(self, title: str, capture_id: str) -> tuple[Path, Path]:
        """The capture's current file, which may not exist yet, and the one to follow it."""
        stem = re.sub(r"[^\w.-]+", "_", title).encode()[-120:].decode(errors="ignore")
        stem = f"{stem.lstrip('.-')}.{capture_id}"
        current = self._directory / f"{stem}{_SUFFIX}"
        for number in count(2):
            following = self._directory / f"{stem}.{number}{_SUFFIX}"
            if not os.path.lexists(following):
                break
            current = following
        return current, following

    def _append(self, path: Path, body: bytes, ending: bytes) -> bool:
        """Return False if the file is full, or was changed by something else."""
        with self._appending, path.open("r+b", buffering=0) as file:
            position = file.seek(max(file.seek(0, os.SEEK_END) - _ENDING_BYTES, 0))
            old_ending = file.read()
            if old_ending == ending:
                return True
            if not _ANY_ENDING.fullmatch(old_ending) or position + len(body) > self._roll_bytes:
                return False
            try:
                file.seek(position)
                rest = memoryview(body + ending)
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
            except OSError:
                file.seek(position)
                file.write(old_ending)
                file.truncate()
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
                    ours = file.read(len(OWN_OUTPUT_MARK)) == OWN_OUTPUT_MARK.encode()
                if ours and path != current:
                    path.unlink()
                    self._used_bytes -= status.st_size
                    _log.warning("deleted %s to stay under the size cap", path)
