"""The count and the spread that a profiler prints beside a mean, as attributes of every format."""

from contextlib import suppress

from nputrace._input.values import integer, length_ns
from nputrace._model import attributes as attr
from nputrace._model.records import (
    Attributes,
    Basis,
    RawSpan,
    Record,
    RunStart,
    Tier,
    Timing,
    Value,
    shared_op,
)


def printed_stats(
    unit: str,
    *,
    count: object = None,
    calls: object = None,
    minimum: object = None,
    maximum: object = None,
    median: object = None,
    stddev: object = None,
    first: object = None,
) -> dict[str, Value]:
    """Turn the statistics that a profiler prints beside a mean into attributes.

    Each figure is text or a JSON number, and is left out if it is neither. `count` is the number of
    inferences, and `calls` the number of an op's calls. Zero means that they are unknown.
    """
    attributes: dict[str, Value] = {}
    for name, figure in ((attr.INFERENCE_COUNT, count), (attr.CALLS, calls)):
        with suppress(ValueError):
            if figure is not None and (number := integer(figure)) > 0:
                attributes[name] = number
    for name, figure in (
        (attr.MIN_NS, minimum),
        (attr.MAX_NS, maximum),
        (attr.MEDIAN_NS, median),
        (attr.STDDEV_NS, stddev),
        (attr.FIRST_NS, first),
    ):
        if figure is not None:
            with suppress(ValueError):
                attributes[name] = length_ns(figure, unit)
    return attributes


def latency_record(
    mean_ns: int | None, attributes: Attributes, line: int | None, model: str | None = None
) -> Record:
    """Return the averaged inference of one benchmark run. Without a mean, it is its ops' sum."""
    op = shared_op("inference", Tier.INFERENCE, Timing.AVERAGED)
    basis = Basis.OPS if mean_ns is None else Basis.END_TO_END
    about = {**attributes, attr.RUN_START: RunStart.FIRST.value, attr.BASIS: basis.value}
    return Record(RawSpan(op, mean_ns, attributes=about), "", line=line, model=model)
