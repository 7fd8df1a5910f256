"""The `Output` interface that `convert` writes to, and its implementation for a file."""

import gzip
import io
import sys
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Protocol

from nputrace._config import ConfigError
from nputrace._export.delivery import Batch, Encoder, Encoding
from nputrace._export.files import replacing
from nputrace._export.format_lookup import trace_format
from nputrace._export.trace_format import HOW_TO_OPEN
from nputrace._pipeline.tally import CaptureStats


class Output(Protocol):
    @property
    def encoding(self) -> Encoding: ...

    def before_capture(self) -> None: ...

    def write(self, batch: Batch, stack: ExitStack) -> None:
        """Write a batch. Anything that this opens is finished or discarded when `stack` closes."""

    def after_capture(self, tally: CaptureStats) -> str:
        """Return what to add to the line that is printed about a capture."""

    def after_all(self) -> tuple[str, bool]:
        """Return a last message, and whether every span arrived."""


def _encoder(kind: str, title: str, memo: bytes | None) -> Encoder:
    if kind in ("chrome", "perfetto"):
        return trace_format(kind).encoding(title, memo)
    if kind in ("csv", "parquet"):
        from nputrace._export.tables import TableEncoder, as_arrow, as_csv

        return TableEncoder(title, as_csv if kind == "csv" else as_arrow)
    if kind == "otlp-json":
        from nputrace._export.otlp.jsonl import JsonLinesEncoder

        return JsonLinesEncoder()
    from nputrace._export.otlp.encoder import OtlpEncoder

    return OtlpEncoder()


class TraceFile:
    """Writes one file. The first batch opens it, so inputs without spans leave no file."""

    def __init__(self, name: str, kind: str, announce: bool = True) -> None:
        if name == "-" and kind in ("otlp-proto", "perfetto", "parquet") and sys.stdout.isatty():
            raise ConfigError(f"{kind} is binary; redirect it, or give -o the name of a file")
        if kind == "parquet" and not find_spec("pyarrow"):
            raise ConfigError(
                "Parquet needs pyarrow; run `pip install '.[parquet]'` in nputrace's clone"
            )
        self._name, self._kind, self._announce = name, kind, announce
        self._file: IO[bytes] | io.BufferedIOBase | None = None
        self._format = trace_format(kind) if kind in ("chrome", "perfetto") else None
        self.encoding: Encoding = partial(_encoder, kind)
        #: How many processes a Chrome trace has so far, and had before the current capture.
        self._processes = self._earlier_processes = 0

    def __str__(self) -> str:
        return "standard output" if self._name == "-" else self._name

    def before_capture(self) -> None:
        self._earlier_processes = self._processes

    def write(self, batch: Batch, stack: ExitStack) -> None:
        body = batch.body
        if self._kind == "chrome":
            from nputrace._export.chrome.file import renumbered

            body, self._processes = renumbered(body, self._earlier_processes)
        if not self._file:
            self._file = self._open(stack)
            body = self._format.beginning(body) if self._format else body
        self._file.write(body)

    def _open(self, stack: ExitStack) -> IO[bytes] | io.BufferedIOBase:
        file: IO[bytes] | io.BufferedIOBase
        if self._name == "-":
            file = sys.stdout.buffer
            stack.callback(file.flush)
        else:
            file = stack.enter_context(replacing(Path(self._name)))
        if self._name.endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0))
        if self._format:
            stack.callback(file.write, self._format.tail)
        elif self._kind == "csv":
            from nputrace._export.tables import CSV_HEADER

            file.write(CSV_HEADER)
        elif self._kind == "parquet":
            from nputrace._export.tables import ParquetFile

            file = stack.enter_context(ParquetFile(file))
        return file

    def after_capture(self, tally: CaptureStats) -> str:
        return ""

    def after_all(self) -> tuple[str, bool]:
        if not (self._file and self._announce) or self._name == "-":
            return "", True
        hint = f"; {HOW_TO_OPEN}" if self._format else ""
        return f"wrote {self}{hint}", True
