"""A bar on standard error for a conversion that takes a while, if that is a terminal."""

import sys
import time
from contextlib import ExitStack
from math import inf
from typing import Any

import click

from nputrace._analysis.runs.grouping import CaptureStats
from nputrace._model.diagnostics import printable
from nputrace._model.traces import Trace
from nputrace._model.units import counted
from nputrace._pipeline.inputs import Input

_DELAY_S, _REFRESH_S = 1.0, 0.1


class ProgressBar:
    def __init__(self, one: Input, stats: CaptureStats) -> None:
        self._input, self._stats = one, stats
        self._show_at = time.monotonic() + _DELAY_S if sys.stderr.isatty() else inf
        self._read_bytes, self._stack = 0, ExitStack()
        self._bar: Any = None

    def advance(self, read_bytes: int) -> None:
        self._read_bytes += read_bytes
        if (now := time.monotonic()) < self._show_at:
            return
        self._show_at = now + _REFRESH_S
        if not self._bar:
            self._bar = self._stack.enter_context(self._new_bar())
        # The size is a guess, so the bar stops short of its end until the work is done.
        self._bar.update(min(self._read_bytes, self._bar.length * 99 // 100) - self._bar.pos)

    def add(self, trace: Trace) -> None:
        self._stats.add(trace)
        self.advance(0)

    def close(self) -> None:
        if self._bar:
            self._bar.update(self._bar.length)
        self._stack.close()

    def _new_bar(self) -> Any:
        return click.progressbar(
            length=max(self._input.bytes_to_read(), 1),
            label=printable(self._input.title[-30:]),
            item_show_func=lambda _: counted(self._stats.spans, "span"),
            show_eta=False,
            update_min_steps=0,
            width=20,
            file=sys.stderr,
        )
