"""Tell a language model's prefill from its decode, by the shapes of its inputs."""

from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from itertools import pairwise

_FEWEST_DECODE_STEPS = 2


class Phase(StrEnum):
    #: Reads the prompt, and gives the first token.
    PREFILL = "prefill"
    #: Gives each further token.
    DECODE = "decode"


@lru_cache(maxsize=1024)
def tokens_in(shape: str) -> int:
    """Return the sequence length of an input such as "32", "1x32" or "1x32x768", or else 0."""
    sizes = shape.split("x")
    return int(sizes[:2][-1]) if shape and len(sizes) <= 3 else 0


def phase_of(shape: str) -> Phase:
    return Phase.DECODE if tokens_in(shape) == 1 else Phase.PREFILL


def generates_tokens(shapes: Sequence[str]) -> bool:
    """Decide whether a run's input shapes look like a language model's prefill and decode.

    A one-token input must follow a longer one, and at least half of the inputs must have one token.
    """
    lengths = list(map(tokens_in, shapes))
    steps = lengths.count(1)
    if steps < _FEWEST_DECODE_STEPS or steps * 2 < len(lengths) or not all(lengths):
        return False
    return any(earlier > later == 1 for earlier, later in pairwise(lengths))
