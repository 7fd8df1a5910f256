"""What `convert` needs of an output, and the one that writes a file."""

import gzip
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import IO, Protocol

from nputrace._analysis.runs.grouping import CaptureStats
from nputrace._config import ConfigError
from nputrace._export.delivery import Batch, Encoder
from nputrace._export.files import replacing
from nputrace._export.format_lookup import trace_format
from nputrace._export.trace_format import HOW_TO_OPEN


class Output(Protocol):
    def encoder(self, title: str) -> Encoder: ...

    def write(self, batch: Batch, stack: ExitStack) -> None:
        """Write a batch. Anything that this opens is finished or discarded when `stack` closes."""

    def after_capture(self, tally: CaptureStats) -> str:
        """Return what to add to the line that is printed about a capture."""

    def after_all(self) -> tuple[str, bool]:
        """Return a last message, and whether every span arrived."""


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
        self._pids: Iterator[int] | None = None
        self._format = trace_format(kind) if kind in ("chrome", "perfetto") else None
        self._recode: Callable[[bytes], bytes] = bytes
        if kind == "otlp-json":
            from nputrace._export.otlp.jsonl import json_lines

            self._recode = json_lines

    def __str__(self) -> str:
        return "standard output" if self._name == "-" else self._name

    def encoder(self, title: str) -> Encoder:
        if self._kind == "chrome":
            from nputrace._export.chrome.encoder import FIRST_PID, ChromeEncoder

            self._pids = self._pids or count(FIRST_PID)
            return ChromeEncoder(title, pids=self._pids)
        if self._format:
            return self._format.encoding(title, None)
        if self._kind in ("csv", "parquet"):
            from nputrace._export.tables import TableEncoder, as_arrow, as_csv

            return TableEncoder(title, as_csv if self._kind == "csv" else as_arrow)
        from nputrace._export.otlp.encoder import OtlpEncoder

        return OtlpEncoder()

    def write(self, batch: Batch, stack: ExitStack) -> None:
        body = self._recode(batch.body)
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
