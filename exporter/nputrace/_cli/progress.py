"""A bar on standard error for a conversion that takes a while, if that is a terminal."""

import sys
import time
from contextlib import ExitStack
from typing import Any

import click

from nputrace._model.diagnostics import printable
from nputrace._model.units import counted
from nputrace._pipeline.steps import Advanced, Encoded, Opened, ReadStep

_DELAY_S = 1.0


class ProgressBar:
    """Shows the progress of one capture at a time, and closes before any message is printed."""

    def __init__(self) -> None:
        self._capture, self._show_at = Opened("", 0), 0.0
        self._stack = ExitStack()
        self._bar: Any = None

    def take(self, step: ReadStep) -> None:
        if isinstance(step, Opened):
            self._capture, self._show_at = step, time.monotonic() + _DELAY_S
        elif isinstance(step, Advanced):
            self._show(step)
        elif not isinstance(step, Encoded):
            self.close()

    def close(self) -> None:
        if self._bar:
            self._bar.update(self._bar.length)
            self._bar = None
            self._stack.close()

    def _show(self, step: Advanced) -> None:
        if time.monotonic() < self._show_at or not sys.stderr.isatty():
            return
        bar = self._bar = self._bar or self._stack.enter_context(self._new_bar())
        # The size is a guess, so the bar stops short of its end until the work is done.
        position = min(step.read_bytes, bar.length * 99 // 100)
        bar.update(position - bar.pos, counted(step.spans, "span"))

    def _new_bar(self) -> Any:
        return click.progressbar(
            length=max(self._capture.bytes_to_read, 1),
            label=printable(self._capture.title[-30:]),
            item_show_func=lambda spans: str(spans or ""),
            show_eta=False,
            update_min_steps=0,
            width=20,
            file=sys.stderr,
        )
