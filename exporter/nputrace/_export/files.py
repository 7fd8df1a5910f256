"""Output files that appear whole or not at all."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Write under a hidden name, and take the place of `path` only if all went well.

    A `durable` file is on the disk when this ends. Its writer must be the only one, since it
    reuses the hidden name that a crash may have left.
    """
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    token = hashlib.sha256(bytes(path)).hexdigest()[:16] if durable else secrets.token_hex(8)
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
