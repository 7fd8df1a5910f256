"""What nputrace has to say about an input: a stable code, a place, a cause and a way out."""

import errno
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from math import inf


class Code(StrEnum):
    """The catalogue. The values are public: docs/reference/diagnostics.md explains each."""

    UNREADABLE = "unreadable"
    EMPTY = "empty"
    BINARY = "binary"
    UNKNOWN_FORMAT = "unknown-format"
    OWN_OUTPUT = "own-output"
    COMPANION = "companion"
    NOT_EXPORTED = "not-exported"
    UNSUPPORTED = "unsupported"
    CUT_SHORT = "cut-short"
    DAMAGED = "damaged"
    ENCODING = "encoding"
    LIMIT = "limit"
    NO_INFERENCE = "no-inference"
    INCONSISTENT = "inconsistent"
    REPAIRED = "repaired"
    OVERRUN = "overrun"
    ASSUMED_CLOCK = "assumed-clock"
    ASSUMED_UNIT = "assumed-unit"
    LOST_PRECISION = "lost-precision"
    NO_CLOCK = "no-clock"
    MISSING_DETAIL = "missing-detail"
    SIDECAR = "sidecar"
    GRAPH = "graph"
    PLUGIN = "plugin"
    INTERNAL = "internal"


#: Errors when a user names the file, but ordinary among the files of a directory.
NOT_A_CAPTURE = frozenset(
    {Code.EMPTY, Code.BINARY, Code.UNKNOWN_FORMAT, Code.OWN_OUTPUT, Code.COMPANION}
)
#: Of those, the ones that belong beside captures, and so need nobody's attention.
EXPECTED = frozenset({Code.OWN_OUTPUT, Code.COMPANION})
_ASSUMPTIONS = frozenset({Code.ASSUMED_CLOCK, Code.ASSUMED_UNIT, Code.LOST_PRECISION})


class Severity(StrEnum):
    SKIPPED = "skipped"
    WARNING = "warning"
    ERROR = "error"


def printable(text: str) -> str:
    """Escape whatever a terminal would act on, or could not show."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@dataclass(slots=True)
class Diagnostic:
    code: Code
    severity: Severity
    file: str
    line: int | None
    cause: str
    remedy: str
    repeats: int = 0

    @classmethod
    def of(cls, file: str, error: Exception) -> "Diagnostic":
        """Explain any failure in reading an input, so that none ends in a traceback."""
        if isinstance(error, CaptureError):
            return cls(error.code, Severity.ERROR, file, error.line, error.cause, error.remedy)
        if is_disk_full(error):
            code, cause = Code.UNREADABLE, "a disk has no room for what reading it writes"
            remedy = "make room, or set TMPDIR to a larger disk"
        elif isinstance(error, OSError):
            code, remedy = Code.UNREADABLE, "check the path and its permissions"
            cause = f"cannot be read: {error.strerror or error}"
        elif isinstance(error, MemoryError):
            code, cause = Code.LIMIT, "reading it needs more memory than is allowed"
            remedy = "split the capture, or allow more (for the daemon, by worker_memory_mib)"
        else:
            code, remedy = Code.INTERNAL, "this is a bug, please report it with the file"
            cause = f"nputrace failed on this file ({type(error).__name__}: {error})"
        return cls(code, Severity.ERROR, file, None, cause, remedy)

    @property
    def counted_cause(self) -> str:
        return self.cause + (f" (and {self.repeats} more like it)" if self.repeats else "")

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        text = f"{place}: {self.severity}: {self.counted_cause}; {self.remedy} [{self.code}]"
        return printable(text)


class CaptureError(Exception):
    """The rest of this input cannot be read."""

    def __init__(self, code: Code, cause: str, remedy: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.code, self.cause, self.remedy, self.line = code, cause, remedy, line


class Diagnostics:
    """The diagnostics of one capture. A fault that recurs in a file is kept once, with a count."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._found: dict[tuple[str, Code, str], Diagnostic] = {}
        #: The latest sign that the input is cut short. A list, so that views share it.
        self._last_cut: list[Diagnostic] = []

    def __iter__(self) -> Iterator[Diagnostic]:
        return iter(self._found.values())

    def __len__(self) -> int:
        return len(self._found)

    def warn(self, code: Code, cause: str, remedy: str, line: int | None = None) -> None:
        warning = Diagnostic(code, Severity.WARNING, self._file, line, cause, remedy)
        first = self._found.setdefault(self._key(code, remedy), warning)
        first.repeats += (first.file, first.line, first.cause) != (self._file, line, cause)
        if code is Code.CUT_SHORT:
            self._last_cut[:] = [warning]

    def _key(self, code: Code, remedy: str) -> tuple[str, Code, str]:
        """Return what makes two warnings the same.

        An assumption is reported once for all of a capture's files.
        """
        return "" if code in _ASSUMPTIONS else self._file, code, remedy

    def adopt(self, warnings: "Diagnostics") -> None:
        """Add warnings that a reader kept apart until it knew that the input was its own."""
        for warning in warnings:
            self.warn(warning.code, warning.cause, warning.remedy, warning.line)
            self._found[self._key(warning.code, warning.remedy)].repeats += warning.repeats

    def about(self, member: str) -> "Diagnostics":
        """Return a view of these diagnostics, whose new entries name a file in the directory."""
        view = Diagnostics(f"{self._file}/{member}")
        view._found, view._last_cut = self._found, self._last_cut
        return view

    def fail(self, error: Exception) -> None:
        failure = Diagnostic.of(self._file, error)
        self._found[self._file, failure.code, failure.remedy] = failure
        if failure.code is Code.CUT_SHORT:
            self._last_cut[:] = [failure]

    def is_cut_short(self) -> bool:
        return bool(self._last_cut)

    def cut_after(self, line: int | None) -> Diagnostic | None:
        """Return the latest warning that the input was cut short, if at or after this line."""
        return next((cut for cut in self._last_cut if (cut.line or inf) >= (line or 0)), None)

    def nothing_read(self) -> None:
        """Keep one error for a capture without spans: its first fault, which caused the rest."""
        first = next((d for d in self if d.severity is Severity.ERROR), next(iter(self)))
        first.severity = Severity.ERROR
        first.repeats += sum((d.code, d.remedy) == (first.code, first.remedy) for d in self) - 1
        self._found = {(first.file, first.code, first.remedy): first}
