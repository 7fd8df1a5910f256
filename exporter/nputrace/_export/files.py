"""Atomic file replacement."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Write a temporary file, and rename it to `path` unless an exception is raised.

    `durable` adds an fsync, and uses a fixed temporary name so that crashes leave no litter. There
    must then be only one writer.
    """
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    token = hashlib.sha256(bytes(path)).hexdigest()[:16] if durable else os.urandom(8).hex()
    temporary = path.with_name(f".nputrace-{token}")
    temporary.unlink(missing_ok=True)
    try:
        with temporary.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
