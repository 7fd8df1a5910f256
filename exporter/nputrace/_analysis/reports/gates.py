"""Describe in a sentence whether a gate, such as a latency budget, passed and why."""

from nputrace._analysis.reports.blocks import Name, Words
from nputrace._analysis.runs.gates import GateOutcome, GateResult, Reason
from nputrace._model.units import Unit, percent

_WHY_INCONCLUSIVE = {
    Reason.DISTURBED: "the latency is above the limit of {limit}, but the best case is not",
    Reason.BEST_CASE: "the best case is above the limit of {limit}, but the latency is not",
    Reason.NOISE: "noise leaves it open whether the limit of {limit} is kept",
    Reason.FAILURES: "the limit of {limit} is kept only by the inferences that finished",
    Reason.OTHER_INPUTS: "the limit of {limit} is kept, but the two sides' inputs differ",
    Reason.PARTIAL: "the limit of {limit} is kept, but perhaps only by a part of the work",
    Reason.UNMEASURED: "the limit of {limit} is kept, but not by times measured on the device",
    Reason.NO_LATENCY: "these times keep the limit of {limit}, but are not those of one inference",
}
#: By whether the gate failed, and its reason.
_BUDGET_VERDICTS = {
    (True, None): "Over budget",
    (True, Reason.UNMEASURED): "Over budget, though this is only an estimate for the device",
    (False, None): "Within budget",
    (False, Reason.FAILURES): "Within budget only without the failed inferences",
    (False, Reason.PARTIAL): "Inconclusive, since this may be only a part of the work",
    (False, Reason.UNMEASURED): "Inconclusive, since this is only an estimate for the device",
}


def gate_words(gate: GateResult) -> Words:
    sentences = {"budget": _budget, "change": _change, "fallback": _fallback, "failures": _failures}
    text = sentences[gate.gate](gate)
    if gate.inferences_needed:
        text += f" About {gate.inferences_needed:,} inferences a side would settle it."
    if gate.shape:
        return ["For the input ", Name(gate.shape), f", {text[0].lower()}{text[1:]}"]
    return [text]


def _budget(gate: GateResult) -> str:
    unit = Unit.for_latency(gate.limit)
    if gate.value is None:
        return f"The budget cannot be checked: there is no {gate.statistic} latency."
    verdict = _BUDGET_VERDICTS[gate.outcome is GateOutcome.FAILED, gate.reason]
    figures = f"is {unit(gate.value)}, and the budget {unit(gate.limit)}"
    phase = f" of the {gate.phase}" if gate.phase else ""
    without = " without the profiler" if gate.unprofiled else ""
    return f"{verdict}: the {gate.statistic} latency{phase}{without} {figures}."


def _change(gate: GateResult) -> str:
    limit = f"+{gate.limit * 100:g}%"
    if gate.value is None and gate.reason is Reason.NO_LATENCY:
        return f"The limit of {limit} cannot be checked."
    if gate.value is None:
        return f"The {gate.statistic} cannot be checked: a side lists no single inferences."
    lead = ""
    if gate.statistic != "typical" or gate.shape:
        lead = f"The {gate.statistic} latency changed by {percent(gate.value, signed=True)}. "
    if gate.outcome is GateOutcome.PASSED:
        return f"{lead}It is within the limit of {limit}."
    if gate.outcome is GateOutcome.FAILED and gate.reason is Reason.BEST_CASE:
        return f"{lead}This is a regression: the runs' best cases are above the limit of {limit}."
    if gate.outcome is GateOutcome.FAILED:
        return f"{lead}This is a regression: the limit is {limit}."
    assert gate.reason
    return f"{lead}The gate is inconclusive: {_WHY_INCONCLUSIVE[gate.reason].format(limit=limit)}."


def _fallback(gate: GateResult) -> str:
    if gate.outcome is GateOutcome.FAILED:
        return "This is a regression: no new fallback is allowed."
    if gate.outcome is GateOutcome.UNAVAILABLE:
        return "Fallback cannot be checked: a side does not list all its ops."
    return "There is no new fallback."


def _failures(gate: GateResult) -> str:
    before = f", against {percent(gate.limit)} in the base" if gate.limit else ""
    failed = f"{percent(gate.value or 0)} of the inferences failed or were cut short{before}"
    if gate.outcome is GateOutcome.FAILED:
        return f"The gate fails: {failed}."
    return f"{failed}, which is too few to fail the gate, and too many to pass it."
