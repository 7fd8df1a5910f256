"""Where `convert` puts traces: a file, a collector, or both."""

import gzip
import io
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import IO, Protocol

from nputrace._analysis.pooling import CaptureStats
from nputrace._analysis.units import counted
from nputrace._config import ConfigError
from nputrace._config.endpoints import Endpoint
from nputrace._export.chrome.encoder import FIRST_PID, ChromeEncoder
from nputrace._export.delivery import Batch, Encoder
from nputrace._export.files import replacing
from nputrace._export.retry_policy import Action, DeliveryPolicy
from nputrace._export.trace_format import HOW_TO_OPEN, trace_format


class Output(Protocol):
    def encoder(self, title: str) -> Encoder: ...

    def write(self, batch: Batch, stack: ExitStack) -> None:
        """Anything that this opens is finished, or discarded, when `stack` closes."""

    def after_capture(self, tally: CaptureStats) -> str:
        """What to add to the capture's line."""

    def after_all(self) -> tuple[str, bool]:
        """A last message, and whether every span arrived."""


class TraceFile:
    """Opened by its first batch, so that inputs which give nothing leave no file."""

    def __init__(self, name: str, kind: str, announce: bool = True) -> None:
        if name == "-" and kind in ("otlp-proto", "perfetto", "parquet") and sys.stdout.isatty():
            raise ConfigError(f"{kind} is binary; redirect it, or give -o the name of a file")
        if kind == "parquet" and not find_spec("pyarrow"):
            raise ConfigError("Parquet needs pyarrow; run `pip install 'nputrace[parquet]'`")
        self._name, self._kind, self._announce = name, kind, announce
        self._file: IO[bytes] | io.BufferedIOBase | None = None
        self._pids = count(FIRST_PID)
        self._format = trace_format(kind) if kind in ("chrome", "perfetto") else None
        self._recode: Callable[[bytes], bytes] = bytes
        if kind == "otlp-json":
            from nputrace._export.otlp.jsonl import json_lines

            self._recode = json_lines

    def __str__(self) -> str:
        return "standard output" if self._name == "-" else self._name

    def encoder(self, title: str) -> Encoder:
        if self._kind == "chrome":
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


class Collector:
    """Sends at once, and gives up on an endpoint that stays away: the daemon is what waits."""

    def __init__(self, endpoint: Endpoint) -> None:
        from nputrace._export.otlp.destination import Otlp

        self._destination = Otlp(endpoint)
        self._lost = self._lost_before_capture = 0
        self._message = ""
        self._policy = DeliveryPolicy()

    def encoder(self, title: str) -> Encoder:
        return self._destination.encoding(title, None)

    def write(self, batch: Batch, stack: ExitStack) -> None:
        if self._policy.is_down:
            self._lost += batch.spans
            return
        action = self._policy.decide([batch], answer := self._destination.send(batch))
        if action is Action.WAIT and not self._policy.is_exhausted:
            time.sleep(self._policy.backoff_s(answer))
            self.write(batch, stack)
        elif action is Action.SPLIT and (halves := self._destination.halves(batch)):
            for half in halves:
                self.write(half, stack)
        elif action is not Action.DONE:
            self._lost += batch.spans
            self._message = answer.message
        elif answer.rejected_spans or (answer.message and not self._lost):
            self._lost += answer.rejected_spans
            self._message = f"says: {answer.message or 'rejected'}"

    def after_capture(self, tally: CaptureStats) -> str:
        lost, self._lost_before_capture = self._lost - self._lost_before_capture, self._lost
        if lost:
            return f"{lost:,} not delivered"
        return f"sent to {self._destination.directions('', tally.capture_id, tally.search)}"

    def after_all(self) -> tuple[str, bool]:
        message = self._message and f"{self._destination} {self._message}"
        if self._lost:
            return f"error: {counted(self._lost, 'span')} not delivered: {message}", False
        return message, True
