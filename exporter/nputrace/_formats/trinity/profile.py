"""One request's profile, as both the dump and the kernel log give it."""

from dataclasses import dataclass, field

from nputrace._model.records import Value

BYTE_COUNTERS = tuple(
    f"npu.trinity.{memory}_{way}_bytes" for memory in ("dram", "sram") for way in ("read", "write")
)


@dataclass(slots=True)
class Row:
    """An instruction, or in a layer-level dump a node."""

    name: str
    cycles: int
    opcode: int | None = None
    start_cycles: int | None = None
    #: Counters that are unavailable are absent.
    attributes: dict[str, Value] = field(default_factory=dict)


@dataclass(slots=True)
class Profile:
    line: int
    rows: list[Row] = field(default_factory=list)
    by_node: bool = False
    total_cycles: int | None = None
    model: str | None = None
    start_unix_ns: int | None = None
    npu_mhz: float | None = None
    dsp_mhz: float | None = None
    attributes: dict[str, Value] = field(default_factory=dict)
    error: str | None = None
