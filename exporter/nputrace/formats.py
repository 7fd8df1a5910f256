"""Add a profiler's format from another package. docs/guides/adding-a-format.md has a whole example.

The package names a `Format` in the entry-point group `nputrace.formats`. The entry point's name
is the format's. Everything in `__all__` keeps working in later releases.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, Protocol

__all__ = ["Capture", "Format", "Hints", "ReadError", "Recipe", "Span", "Trace"]


@dataclass(slots=True)
class Span:
    """Holds one piece of work, as the file reports it. Leave out what the file does not say."""

    name: str
    #: A root is one of the first three. Below it, the others come in this order.
    tier: Literal["inference", "setup", "summary", "level", "subgraph", "core", "op"]
    #: Without it, the span covers its children.
    duration_ns: int | None = None
    _: KW_ONLY
    #: Unix time, or on any clock of the file's own. Without it, the span follows its sibling.
    start_ns: int | None = None
    children: Sequence["Span"] = ()
    attributes: Mapping[str, str | bool | int | float] = field(default_factory=dict)
    #: For a length that is a mean or a total, or that comes from cycles or from a share.
    timing: Literal["averaged", "estimated"] | None = None
    #: The hardware that ran it, which gets a track of its own.
    lane: str | None = None
    #: Without `start_ns`: whether it starts with its parent, beside its siblings.
    parallel: bool = False


@dataclass(slots=True)
class Trace:
    """Holds one inference, set-up or summary."""

    root: Span
    _: KW_ONLY
    model: str | None = None
    #: Why it failed.
    error: str | None = None
    #: Whether the file ends before it does. The daemon then waits for the rest.
    unfinished: bool = False
    #: Whether it is the first inference of a run, or the set-up before that. Runs are kept apart.
    begins_run: bool = False
    #: What an inference's duration is. By default, one that the root gives was measured end to end,
    #: and otherwise it is that of the ops.
    basis: Literal["end_to_end", "ops", "launch", "fragment"] | None = None
    #: For a summary: whether it has the ops of the run before it, timed apart from the latency.
    separate_pass: bool = False
    #: For a set-up: whether it came between or after the inferences, as unloading does.
    between_inferences: bool = False


class Capture(Protocol):
    """Gives a reader the file's content, decompressed. Calling a method again starts over."""

    @property
    def clock_mhz(self) -> float | None:
        """Return the NPU's clock rate, if the user gave it."""

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield the number and the stripped text of each line, without a logger's prefix.

        Blank lines are left out. So is a last line without a line end, which may have been cut.
        """

    def text(self) -> str:
        """Return the whole file as text, without loggers' prefixes."""

    def data(self) -> bytes:
        """Return the whole file as bytes. A file that is too large for the memory is refused."""

    def warn(self, cause: str, remedy: str, line: int | None = None) -> None:
        """Say that something was damaged or left out."""


class ReadError(Exception):
    """Says that an input cannot be read, or not to its end. It is also `nputrace.ReadError`.

    A reader raises it for a file that is of its format, but damaged from some point on.
    """

    def __init__(self, cause: str, remedy: str = "", line: int | None = None) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.line = cause, remedy, line


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    """Says how `nputrace record` turns a profiler on, and where it finds what that wrote.

    In any text, `{dir}` stands for an empty directory, all of which is collected after the run.
    """

    #: The programs that get this recipe without `--profiler`. A name may have `*`.
    tools: Sequence[str] = ()
    #: Variables for the program. One that the user has set keeps its value.
    environment: Mapping[str, str] = field(default_factory=dict)
    #: Options for the program, each with its value, as "--level detailed" or "--out={dir}/a.json".
    #: They go last, and one that the user gave is not added again.
    options: Sequence[str] = ()
    #: The words of a command that runs the program, and that go before it.
    launcher: Sequence[str] = ()
    #: Patterns for files that cannot be sent to `{dir}`. They are looked for in the working
    #: directory and in each directory among the arguments, and collected if the run wrote them.
    files: Sequence[str] = ()
    #: A shell command that makes the files readable. It runs in `{dir}`, after the program.
    export: str = ""
    #: Whether what the program prints belongs to the capture even if there are files. Set it to
    #: False if the two would give the same inferences twice.
    console: bool = True
    #: What the user must do beforehand. It is shown when a run leaves no capture.
    needs: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Hints:
    """Tells the findings about the device. Op types may have `*`, and any letter case."""

    #: By finding code, what to try with this vendor's tools. It replaces the general advice.
    advice: Mapping[str, str] = field(default_factory=dict)
    #: Whether `start_ns` of an op is when the device began it. Enables `idle`.
    device_starts: bool = False
    #: Whether the levels time the same work from further and further in. Enables `level-overhead`.
    nested_levels: bool = False
    #: Op types for `copies`, besides the usual ones such as Transpose.
    copy_ops: Sequence[str] = ()
    #: Op types for `memory-traffic`.
    dma_ops: Sequence[str] = ()
    #: Op types for `communication`.
    communication_ops: Sequence[str] = ()
    #: Op types for `weight-loads`.
    weight_load_ops: Sequence[str] = ()
    #: The name of the level in which the runtime executes the graph, for `outside-executor`.
    executor_level: str | None = None
    #: For `memory-bound` and `scalar-bound`. By unit (load, matrix, vector, scalar or store), the
    #: attribute that has the share of an op's time for which it was busy.
    unit_attributes: Mapping[str, str] = field(default_factory=dict)
    #: The attribute of an op that has its input's shape, such as "[1,128]". The first op's is
    #: taken as the inference's input, by which latencies are told apart.
    input_shape_attribute: str | None = None
    #: How `nputrace record --profiler NAME` gets a capture.
    recipe: Recipe | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Format:
    """Describes a profiler's format. It needs `markers`, a `signature`, or both."""

    #: One line for `nputrace formats`.
    description: str
    #: `read` is called for a file that has one of these, in any case and with any digits.
    markers: Sequence[str] = ()
    #: `read` is also called for a binary file that begins with these bytes, or whose first 4,096
    #: bytes match this pattern. That happens before nputrace refuses a file that it cannot read.
    signature: bytes | re.Pattern[bytes] | None = None
    #: It gives nothing, and says nothing, if the file turns out to be of another format.
    read: Callable[[Capture], Iterable[Trace]]
    hints: Hints = Hints()
