"""Nest an Ethos-N capture under the Arm NN profile of the same run.

Two files are a pair when their directory has no other of either kind, and the profile's Ethos-N
workloads ran as often as the capture has inferences. The pair's spans come from the profile.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from nputrace._config import Settings
from nputrace._formats import armnn, ethosn
from nputrace._formats.interface import FormatEntry, Reader, Resumable, ResumePoint
from nputrace._input.edges import EDGE_BYTES, Edges
from nputrace._input.siblings import sibling, sibling_names
from nputrace._input.source import Source, open_file
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import RANK, RawSpan, Record, Schedule, Tier, shared_op
from nputrace._model.traces import OWN_OUTPUT_MARK

#: Only files with such names are opened. A directory with more of them is not of one run.
_TEXT_NAME = r"(?i)^[^.]+$|\.(?:json|txt|log|out)(?:\.gz)?$"
_MAX_FILES = 200


def _read_profile(
    read: Reader, source: Source, settings: Settings, diagnostics: Diagnostics
) -> Iterator[Record]:
    records = read(source, settings, diagnostics)
    if settings.format or not source.mentions(["ethosn"]):
        return records
    return _with_capture(records, source, settings, diagnostics)


def _with_capture(
    records: Iterator[Record], source: Source, settings: Settings, diagnostics: Diagnostics
) -> Resumable:
    profile, (profiles, captures) = list(records), _neighbours(source, settings)
    if not Edges(source).mention(armnn.FORMAT.markers):
        captures = []  # the capture's reader will not recognise this file as a profile
    if not (profiles or source.start.offset) and len(captures) == 1:
        faults = Diagnostics(captures[0].name)
        inferences = list(_read(captures[0], ethosn.FORMAT, settings, faults))
        if _agree(profile, inferences):
            for record in profile:
                record.root.children = list(record.root.children)  # a replayed tree is read-only
            for workload, inference in zip(_workloads(profile), inferences, strict=True):
                nested = _nested(inference.root, workload.op.tier, Schedule.OWN_CLOCK)
                workload.children = [*workload.children, nested]
            for fault in faults:
                diagnostics.warn(fault.code, f"in {fault.file}, {fault.cause}", fault.remedy)
            source.companions.append(captures.pop())
    source.affects += captures  # one of them may have been left for this profile
    yield from profile
    return ResumePoint()  # only a whole profile can be compared


def _read_capture(
    read: Reader, source: Source, settings: Settings, diagnostics: Diagnostics
) -> Iterator[Record]:
    inferences = read(source, settings, diagnostics)
    if (first := next(inferences, None)) is None:
        return
    inferences = chain([first], inferences)
    if source.path and not settings.format:
        # Files that are no inputs are looked at only if they could prevent a pair.
        profiles, captures = _neighbours(source, settings, source.others.is_input)
        if len(profiles) == 1 and not captures and _neighbours(source, settings) == (profiles, []):
            profile = list(_read(profiles[0], armnn.FORMAT, settings, Diagnostics("")))
            listed = list(inferences)
            inferences = iter(listed)
            if _agree(profile, listed):
                source.affects += profiles
                cause = f"its inferences are nested in those of {profiles[0].name}"
                raise CaptureError(Code.COMPANION, cause, "convert it alone to see it apart")
    yield from inferences


def _neighbours(
    source: Source, settings: Settings, is_wanted: Callable[[Path], bool] = lambda path: True
) -> tuple[list[Path], list[Path]]:
    """Return the other files in the source's directory: Arm NN profiles, then Ethos-N captures.

    The search stops once two files are found, since pairing needs there to be exactly one.
    """
    profiles: list[Path] = []
    captures: list[Path] = []
    names = sibling_names(source, _TEXT_NAME)
    if len(names) > _MAX_FILES or not source.path or source.path.name not in names:
        return [], []
    for name in names:
        if is_wanted(source.path.parent / name) and (path := sibling(source, name)):
            for format, found in ((armnn.FORMAT, profiles), (ethosn.FORMAT, captures)):
                if _holds(path, format, settings):
                    found.append(path)
        if len(profiles) + len(captures) > 1:
            break
    return profiles, captures


def _holds(path: Path, format: FormatEntry, settings: Settings) -> bool:
    """Return whether a file is a capture of the given format.

    Its first and last bytes must have the format's markers, and reading it must give a record. The
    second test is skipped for a large Ethos-N file, which would have to be parsed to its end.
    """
    try:
        with open_file(path) as source:
            is_own_output = source.head().startswith(OWN_OUTPUT_MARK)
            if is_own_output or not Edges(source).mention(format.markers):
                return False
            if format is ethosn.FORMAT and source.size > EDGE_BYTES:
                return True
    except (OSError, CaptureError):
        return False
    return next(_read(path, format, settings, Diagnostics("")), None) is not None


def _read(
    path: Path, format: FormatEntry, settings: Settings, faults: Diagnostics
) -> Iterator[Record]:
    try:
        with open_file(path) as source:
            [layout] = format.layouts
            yield from layout.read(source, settings, faults)
    except (OSError, CaptureError) as error:
        faults.fail(error)


def _agree(profile: list[Record], inferences: list[Record]) -> bool:
    whole = not any(record.error for record in inferences)
    return whole and len(_workloads(profile)) == len(inferences) > 0


def _workloads(profile: list[Record]) -> list[RawSpan]:
    def find(span: RawSpan) -> Iterator[RawSpan]:
        if ("npu.armnn.backend", "EthosNAcc") in span.op.attributes and RANK[span.op.tier] > 1:
            yield span
        else:
            for child in span.children:
                yield from find(child)

    roots = (record.root for record in profile if record.root.op.tier is Tier.INFERENCE)
    return [workload for root in roots for workload in find(root)]


def _nested(span: RawSpan, outer: Tier, schedule: Schedule | None = None) -> RawSpan:
    """Return a copy of an Ethos-N span and its descendants, to go inside a span of tier `outer`.

    Tiers must nest in order, so any span of a tier further out than `outer` is given that tier.
    """
    op = span.op
    moved = shared_op(
        "Ethos-N inference" if op.tier is Tier.INFERENCE else op.name,
        max(op.tier, outer, key=RANK.__getitem__),
        op.timing,
        lane="Ethos-N" if op.tier is Tier.INFERENCE else op.lane,
        schedule=schedule or op.schedule,
        attributes=dict(op.attributes),
    )
    return replace(span, op=moved, children=[_nested(child, outer) for child in span.children])


ARMNN, ETHOSN = (
    format._replace(layouts=tuple(x._replace(read=partial(wrap, x.read)) for x in format.layouts))
    for format, wrap in ((armnn.FORMAT, _read_profile), (ethosn.FORMAT, _read_capture))
)
