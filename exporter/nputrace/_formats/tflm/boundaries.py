"""Find where each inference begins in the profiler's rows, which do not mark that.

A model runs the same operators every time, so an inference is one round of a sequence of tags
that recurs. Other output between the rows usually parts two inferences, but may be noise.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from nputrace._formats.tflm.reports import TickRow

Tags = tuple[str, ...]

#: A sequence with fewer different tags may well recur inside one model.
_DISTINCTIVE = 3
_MOST_MODELS = 16


class Round(NamedTuple):
    rows: list[TickRow]
    #: Whether other output or a header came before it.
    follows_break: bool
    #: Whether it has only some of the rows of a known model.
    is_fragment: bool = False


def tags_of(rows: Sequence[TickRow]) -> Tags:
    return tuple(row.tag for row in rows)


def rounds(blocks: list[list[TickRow]], known: list[Tags]) -> tuple[list[Round], list[Tags]]:
    """Divide blocks of consecutive rows into rounds, each of which is probably one inference.

    Also return the models that are now known, each as the sequence of its tags.
    """
    rows = list(chain(*blocks))
    tags = tags_of(rows)
    models = _models(list(map(tags_of, blocks)), known)
    breaks = set(accumulate(map(len, blocks), initial=0))
    found: list[Round] = []
    done = at = 0
    while at < len(rows):
        model = next((m for m in models if _fits(m, tags, done, at, breaks)), None)
        if not model:
            at += 1
            continue
        found += _leftovers(rows, done, at, breaks, models)
        found.append(Round(rows[at : at + len(model)], at in breaks))
        done = at = at + len(model)
    return [*found, *_leftovers(rows, done, at, breaks, models)], models


def is_mostly_noise(blocks: list[list[TickRow]]) -> bool:
    """Decide whether other output follows nearly every row, and so marks no inference's end."""
    lone = [block[0].tag for block in blocks if len(block) == 1]
    return 2 * len(lone) > sum(map(len, blocks)) and len(set(lone)) > 1


def _models(blocks: list[Tags], known: list[Tags]) -> list[Tags]:
    """Return the known models and any new sequences of tags that recur, longest first."""
    models = list(known)
    counts = Counter(blocks)
    for block, count in counts.items():
        model = _repeated(block) or (block if count > 1 else ())
        # After a lost row, the next block begins in the middle of the same sequence.
        if model and not any(len(m) == len(model) and _is_within(model, m + m) for m in models):
            models.append(model)
    # Two blocks that make up a third are an inference with other output in its middle.
    joined = {a + b for a, b in pairwise(blocks) if a != b}
    models += [block for block in counts if block in joined and block not in models]
    return sorted(models[-_MOST_MODELS:], key=len, reverse=True)


def _repeated(tags: Tags) -> Tags | None:
    """Return the sequence that an unbroken block repeats, even if the console lost some rows."""
    period = _period(tags)
    if period and 2 * period <= len(tags):
        return tags[:period]
    # The rarest tag probably comes once in each inference.
    counts = Counter(tags)
    rarest = min(counts, key=counts.__getitem__)
    places = [at for at, tag in enumerate(tags) if tag == rarest]
    between = Counter(tags[start:end] for start, end in pairwise(places))
    for usual, count in between.most_common(1):
        if count > 1 and len(set(usual)) == len(counts) >= _DISTINCTIVE:
            start = len(usual) - places[0] % len(usual)
            return usual[start:] + usual[:start]
    return tags[:period] if period else None


def _period(tags: Tags) -> int | None:
    """Return the length of the shortest sequence that these tags repeat.

    Return None if the repeated part has too few different tags to be sure of.
    """
    borders = [0] * len(tags)  # as in the Knuth-Morris-Pratt search
    for at in range(1, len(tags)):
        length = borders[at - 1]
        while length and tags[at] != tags[length]:
            length = borders[length - 1]
        borders[at] = length + (tags[at] == tags[length])
    again = tags[: borders[-1]]
    return len(tags) - len(again) if len(set(again)) >= _DISTINCTIVE else None


def _fits(model: Tags, tags: Tags, done: int, at: int, breaks: set[int]) -> bool:
    """Decide whether a round of this model begins at a row. The last round ended at `done`."""
    end = at + len(model)
    if tags[at] != model[0] or tags[at:end] != model:
        return False
    if len(set(model)) < _DISTINCTIVE:
        return at in breaks and end in breaks
    begins = at in breaks or _is_within(tags[done:at], model + model)
    return begins and (end in breaks or tags[end] == model[0])


def _leftovers(
    rows: list[TickRow], start: int, end: int, breaks: set[int], models: list[Tags]
) -> Iterator[Round]:
    """Yield rounds for rows that fit no known model: a cut inference, or a model's only one."""

    def is_part(some: list[TickRow]) -> bool:
        return any(len(some) < len(m) and _is_within(tags_of(some), m) for m in models)

    edges = [at for at in range(start + 1, end) if at in breaks]
    if is_part(rows[start:end]):
        edges = []
    for first, last in zip([start, *edges], [*edges, end], strict=True):
        if some := rows[first:last]:
            yield Round(some, first in breaks, is_part(some))


def _is_within(some: Tags, whole: Tags) -> bool:
    """Decide whether these tags occur in that order, perhaps with others between them."""
    remaining = iter(whole)
    return len(some) <= len(whole) and all(tag in remaining for tag in some)
