"""Pair each op of one run with the op of another run that does the same work."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from operator import attrgetter

from nputrace._analysis.inference.buckets import group_by
from nputrace._analysis.inference.totals import Operator

#: Aligning takes time in proportion to the square of the length, or worse.
_MOST_TO_ALIGN = 2000
#: What quantisers and graph optimisers add to a name, and the type that some profilers put first.
_DECORATION = re.compile(
    r"^\w+:(?!:)|(?:[_/.](?:quant(?:i[sz]ed)?|u?int8|i8|b?fp?16|fp?32|nchwc?|nhwc|fused|output_0"
    r"|token_\d+|[a-z]+Fusion)|/)+$",
    re.IGNORECASE,
)
#: What they add to a type: QLinearConv, FusedConv and ConvInteger are all a Conv.
_VARIANT = re.compile(r"^(?:QLinear|DynamicQuantize(?!Linear)|Nhwc|Fused)+|Integer(?:ToFloat)?$")
#: The elementwise types, which runtimes fuse into the op before them.
_ELEMENTWISE = re.compile(
    r"(?:bias_?)?add(?:v2)?|mul(?:tiply)?|sub(?:tract)?|div(?:ide)?|eltwise|elementwise|"
    r"activation|(?:p|leaky_?)?relu6?|gelu|clip|clamp|sigmoid|logistic|tanh|(?:h|hard_?)?swish",
    re.IGNORECASE,
)


@dataclass(slots=True)
class OpMatch:
    """The ops of the base run and of the new run that do the same work.

    `base` is empty for an op that appeared, and `new` for one that vanished.
    """

    base: list[Operator]
    new: list[Operator]
    #: Whether one new op has taken in the base's, or the other way round.
    is_fused: bool = False
    is_split: bool = False
    #: Where a model file pairs them: the layers that both sides ran, and a name for those.
    layers: Sequence[str] = ()
    name: str | None = None

    @property
    def subject(self) -> Operator:
        """The op that names this match: the new one, or the base's if it vanished or was split."""
        return self.new[0] if self.new and not self.is_split else self.base[0]

    @property
    def members(self) -> list[Operator]:
        """The base ops that were fused into one, or the new ops that one was split into, if any."""
        return self.new if self.is_split else self.base if self.is_fused else []

    @property
    def old_name(self) -> str | None:
        """The op's name in the base run if it was renamed, or else None."""
        is_pair = self.base and self.new and not (self.members or self.layers)
        return self.base[0].name if is_pair and self.base[0].name != self.new[0].name else None

    @property
    def is_new_fallback(self) -> bool:
        return any(op.fallback for op in self.new) and not any(op.fallback for op in self.base)

    @property
    def is_by_name(self) -> bool:
        """Whether the ops were paired by their names or layers, and not just by type and order."""
        if self.members or (self.layers and self.base and self.new):
            return True
        return bool(self.base and self.new and _bare_name(self.base[0]) == _bare_name(self.new[0]))


def matches(base: Sequence[Operator], new: Sequence[Operator]) -> list[OpMatch]:
    """Match the ops of two runs, each given in running order."""
    pairs = {op: other for op, other in _aligned(base, new) if _may_be_same(op, other)}
    paired = set(pairs.values())
    waiting: dict[tuple[str, bool], deque[Operator]] = defaultdict(deque)
    for op in new:
        if op not in paired:
            waiting[op.name, _is_elementwise(op)].append(op)
    found = []
    for op in base:
        namesakes = waiting[op.name, _is_elementwise(op)]
        other = pairs.get(op) or (namesakes.popleft() if namesakes else None)
        found.append(OpMatch([op], [other] if other else []))
    found += (OpMatch([], [op]) for ops in waiting.values() for op in ops)
    found = _mirrored(_fused(_mirrored(_fused(found))))
    # The name alone comes late: a Conv that took in a Relu may be named after that Relu. The type
    # alone is enough, since tools number their ops anew in each run.
    for key in (_name_and_family, _family, _name_and_role, attrgetter("type")):
        found = _renamed(found, key)
    return found


def _may_be_same(op: Operator, namesake: Operator) -> bool:
    """Decide whether two ops that have the same name in two runs are really the same op.

    A fused Conv is often named after the Add or activation at its end. So an elementwise op does
    not match one of another type, unless either lists the ops that were fused into it.
    """
    lists_parts = len(op.originals) > 1 or len(namesake.originals) > 1
    return lists_parts or _is_elementwise(op) == _is_elementwise(namesake)


def _is_elementwise(op: Operator) -> bool:
    return bool(_ELEMENTWISE.fullmatch(_family(op)))


def _name_and_role(op: Operator) -> str:
    return f"{_bare_name(op)}\n{_is_elementwise(op)}"


def _bare_name(op: Operator) -> str:
    return _DECORATION.sub("", op.name[-300:])


def _family(op: Operator) -> str:
    return _VARIANT.sub("", op.type)


def _name_and_family(op: Operator) -> str:
    return f"{_bare_name(op)}\n{_family(op)}"


def _aligned(
    base: Sequence[Operator], new: Sequence[Operator]
) -> Iterator[tuple[Operator, Operator]]:
    """Pair ops by aligning the two sequences of names, as a text diff aligns lines."""
    in_place = {(op.name, op.place, op.occurrence): op for op in new}
    same = [(op, in_place.pop((op.name, op.place, op.occurrence), None)) for op in base]
    is_unchanged = not in_place and all(other for _, other in same)
    if is_unchanged or max(len(base), len(new)) > _MOST_TO_ALIGN:
        yield from ((op, other) for op, other in same if other)
        return
    for core in {_core(op) for op in base}:
        ours, theirs = ([op for op in ops if _core(op) == core] for ops in (base, new))
        before, after = [op.name for op in ours], [op.name for op in theirs]
        matcher = SequenceMatcher(None, before, after, autojunk=False)
        for here, there, size in matcher.get_matching_blocks():
            yield from zip(ours[here : here + size], theirs[there : there + size], strict=True)


def _core(op: Operator) -> str | None:
    return op.place if op.place and op.place.startswith("core") else None


def _fused(found: list[OpMatch]) -> list[OpMatch]:
    """Move each base op that was fused into a new op to the match of that new op.

    The new op must list them among its original ops.
    """
    takers: dict[tuple[str | None, str], OpMatch] = {}
    for match in found:
        if match.new and not match.is_split and len((op := match.new[0]).originals) > 1:
            gained = op.originals.difference(*(old.originals for old in match.base))
            takers.update({(_core(op), name): match for name in gained})
    kept = []
    for match in found:
        if not match.new:
            op = match.base[0]
            taker = takers.get((_core(op), min(op.originals)))
            if taker and op.originals <= taker.new[0].originals:
                taker.base.append(op)
                taker.is_fused = True
                continue
        kept.append(match)
    return kept


def _renamed(found: list[OpMatch], key: Callable[[Operator], str]) -> list[OpMatch]:
    """Pair vanished ops with new ones that have the same `key`, taking them to be renamed.

    They are paired in running order, and only if both runs have equally many with that key.
    """
    kept = [match for match in found if match.base and match.new]
    lone = [match for match in found if not (match.base and match.new)]
    for group in group_by(lone, lambda match: key(match.subject)).values():
        vanished, appeared = [m for m in group if m.base], [m for m in group if m.new]
        if len(vanished) == len(appeared):
            kept += (
                OpMatch(old.base, now.new) for old, now in zip(vanished, appeared, strict=True)
            )
        else:
            kept += vanished + appeared
    return kept


def _mirrored(found: list[OpMatch]) -> list[OpMatch]:
    """Swap the sides, so that the search for fused ops finds the split ones."""
    return [OpMatch(match.new, match.base, match.is_split, match.is_fused) for match in found]
