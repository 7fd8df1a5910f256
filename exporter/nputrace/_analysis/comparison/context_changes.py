"""Find what else differs between two runs: devices, kernels, inputs and attributes.

The dataclasses are public, in the JSON.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import filterfalse

from nputrace._analysis.inference.op_traits import Traits, elements, is_cpu
from nputrace._analysis.inference.totals import Operator, Totals
from nputrace._analysis.runs.stats import RunStats


@dataclass(frozen=True, slots=True)
class Difference:
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True, slots=True)
class InputChange:
    #: The most common shape on each side.
    before: str
    after: str
    #: Of the mean number of elements.
    ratio: float


def op_differences(base: tuple[Operator, Traits], new: tuple[Operator, Traits]) -> list[Difference]:
    """List what differs in how one op ran in two runs, such as its device, kernel or shape.

    A trait that only one of the captures records is left out.
    """

    def described(op: Operator, traits: Traits) -> dict[str, str | None]:
        fallback = None if op.fallback is None else str(op.fallback).lower()
        return {"fallback": fallback, "type": op.type, **traits._asdict()}

    before, after = described(*base), described(*new)
    names = ("device", "fallback", "type", "kernel", "data_type", "shape")
    return [
        Difference(name, before[name], after[name])
        for name in names
        if before[name] and after[name] and before[name] != after[name]
    ]


def lost_devices(base: Totals, new: Totals) -> list[str]:
    """List the accelerators that the base run used and the new run does not.

    The list is empty if the new run uses some other accelerator instead.
    """
    before, after = (set(filterfalse(is_cpu, side.all_devices)) for side in (base, new))
    if after - before or not (new.types or new.devices):
        return []
    # One kind of core may fall out of use while its device is as busy as ever.
    return sorted((before - after) & base.devices if after else before)


def input_change(base: RunStats, new: RunStats) -> InputChange | None:
    sides = [Counter(sample.input for sample in run.samples()) for run in (base, new)]
    if any("" in side for side in sides) or not _begin_alike(base.totals, new.totals):
        return None
    before, after = (sum(elements(s) * n for s, n in side.items()) / side.total() for side in sides)
    usual = [side.most_common(1)[0][0] for side in sides]
    ratio = after / before if before else 1.0
    is_changed = usual[0] != usual[1] if all(len(s) == 1 for s in sides) else abs(ratio - 1) >= 0.05
    return InputChange(usual[0], usual[1], ratio) if is_changed else None


def _begin_alike(base: Totals, new: Totals) -> bool:
    """Whether both runs begin with the same op. Only then can their input shapes be compared."""
    firsts = zip(base.ops.keys[:1], new.ops.keys[:1], strict=False)
    return any(
        ours.type == theirs.type
        or theirs.name.startswith(ours.name)
        or ours.name.startswith(theirs.name)
        for ours, theirs in firsts
    )


def attribute_differences(base: RunStats, new: RunStats) -> Iterable[Difference]:
    for name in sorted(base.attributes.keys() | new.attributes.keys()):
        if (before := base.attributes.get(name)) != (after := new.attributes.get(name)):
            yield Difference(name, before, after)
