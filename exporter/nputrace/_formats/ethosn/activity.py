"""What happened on the NPU, as both the driver's dump and the converter's trace give it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nputrace._model.records import Attributes, Pairs, typed_cache

LIFETIME, FIRMWARE_INFERENCE = "InferenceLifetime", "FirmwareInference"
BUFFER, COMMAND, LABEL = "BufferLifetime", "FirmwareCommand", "FirmwareLabel"
#: Not the driver's: the converter's bar around all of one agent's stripes.
AGENT_BAR = "AgentBar"


@typed_cache
def shared_attributes(pairs: Pairs) -> Attributes:
    """Every inference repeats them, and a large file has a million intervals."""
    return dict(pairs)


@dataclass(slots=True, eq=False)
class Interval:
    category: str
    start_ns: int
    line: int
    end_ns: int | None = None
    #: The converter's name for it, which tells more than the category.
    name: str | None = None
    attributes: Attributes = field(default_factory=lambda: shared_attributes(()))


class Sample(NamedTuple):
    """A counter's value or a label, under its attribute's name."""

    time_ns: int
    name: str
    value: int | str


@dataclass(slots=True)
class Activity:
    #: In the order of the file.
    intervals: list[Interval] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
