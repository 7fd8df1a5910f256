"""Group the files of Ascend's profiler into captures and runs, going only by their paths."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from nputrace._input.folder import Folder

_TABLES = (
    "ai_core_op_summary|ai_core_pmu_events|ai_stack_time|api_statistic|fusion_op|ge_basic"
    "|ge_model_load|ge_model_time|op_counter|op_statistic|op_summary|runtime_api|step_trace"
    "|task_scheduler|task_time|top_down"
)
# What the profiler calls its exports, wherever they have been copied to.
_EXPORTED = (
    rf"(?:(?:{_TABLES}|(?:acl|msprof|prof_rule)(?=_)|ascend_(?:pytorch|mindspore)_profiler)"
    r"(?:_slice_\d+|_\d+)*|kernel_details|operator_details|step_trace_time|trace_view)"
    r"\.(?:csv|json|db(?:-wal|-shm|-journal)?)(?:\.gz)?"
)
_COLLECTED = r"(?:(?:start|end)_info|(?:dev|host)_start\.log|info\.json|sample\.json)[.\w]*"
# MindSpore's own files. The number is the rank's, or in early releases the device's.
_MINDSPORE = (
    r"(?:(?:ascend_)?timeline_display|output_timeline_data|step_trace_raw|aicore_intermediate"
    r"|framework_raw|aicpu_intermediate|(?:ascend_)?timeline_summary|min_cycle_counter"
    r"|output_(?:op_compute_time(?:_detail)?|format_data_hwts|data_preprocess_aicpu))"
    r"_(?P<rank>\d{1,9})(?:_detail(?:_time)?|_type)?\.(?:csv|json|txt)(?:\.gz)?"
)
# The tables of one kernel launch under `msprof op`.
_LAUNCH_TABLES = (
    r"(?:OpBasicInfo|(?:Pipe|Arithmetic)Utilization|L2Cache|Memory(?:L0|UB)?|ResourceConflictRatio)"
    r"(?:_\d+)*\.csv(?:\.gz)?"
)
#: The first of these patterns that matches a path gives the directory of its capture.
_ROOTS = tuple(
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"(.*?_ascend_(?:pt|ms))/(?:PROF_[^/]*|FRAMEWORK|ASCEND_PROFILER_OUTPUT|logs)/",
        r"(.*?)/(?:ASCEND_PROFILER_OUTPUT/|profiler_(?:info(?:_\d+)?|metadata)\.json$)",
        r"(.*?/(?:PROF_|JOB)[^/]*)/(?:(?:device_\d+|host|data|csv|sqlite|log|timeline|summary"
        rf"|analyze)/|{_COLLECTED}$)",
        r"(.*?)/(?:mindstudio_profiler_(?:output|log)/|device_\d+/(?:summary|timeline)/)",
        rf"(.*?)/(?:device_\d+|host)/(?:{_COLLECTED}$|data/[^/]*(?:\.slice_\d+|\.complete)|sqlite/)",
        rf"(.*)/{_EXPORTED}$",
        rf"(.*)/{_MINDSPORE}$",
        rf"(.*?/OPPROF_[^/]*)/(?:.*/)?{_LAUNCH_TABLES}$",
        rf"(.*)/{_LAUNCH_TABLES}$",
    )
)
# A quick test that rules out most paths of a large tree before `_ROOTS` is tried.
_HINT = re.compile(
    rf"_ascend_|PROF|JOB|profiler_|device_\d|/host/|/(?:{_EXPORTED}|{_MINDSPORE}|{_LAUNCH_TABLES})$"
)
_NAME = re.compile(
    r"(?P<table>.*?)(?:_slice_(?P<slice>\d+))?(?P<ids>(?:_\d{1,13})*)(?:_(?P<stamp>\d{14}))?"
    r"(?:_slice_(?P<late_slice>\d+))?\.(?P<kind>csv|json|db)(?:\.gz)?",
    re.DOTALL | re.IGNORECASE,
)
_OUTPUT_DIRECTORIES = frozenset(
    {"csv", "summary", "timeline", "mindstudio_profiler_output", "ASCEND_PROFILER_OUTPUT"}
)
_FRAMEWORK_FILES = frozenset(
    {"kernel_details", "trace_view", "step_trace_time", "ascend_pytorch_profiler"}
)
_RAW = re.compile(rf"{_COLLECTED}|.*(?:\.slice_\d+|\.done|\.complete)", re.DOTALL)
_RAW_ROOT = re.compile(r"JOB[A-Z]{8,}|PROF_\d+_\w+")


def gather(root: str, paths: list[str]) -> dict[str, str]:
    """Map each path that belongs to an Ascend capture to the directory of that capture."""
    owners = {}
    for path in filter(_HINT.search, paths):
        if match := next(filter(None, (pattern.match(path) for pattern in _ROOTS)), None):
            owners[path] = max(match[1], root, key=len)
    # A framework's directory that was renamed still owns the PROF directories in it.
    frameworks = {owner for path, owner in owners.items() if "/profiler_info" in path[len(owner) :]}
    for path, owner in owners.items():
        parent, _, name = owner.rpartition("/")
        if name.startswith("PROF_") and parent in frameworks:
            owners[path] = parent
    return owners


@dataclass(frozen=True, slots=True)
class ProfileFile:
    """A file that the profiler exported, with the table, device and time stamp in its name."""

    path: Path
    table: str
    kind: str
    slice: int | None
    #: The device, and perhaps the model and the iteration.
    ids: tuple[str, ...]
    stamp: str

    @property
    def identity(self) -> tuple[object, ...]:
        """A key that is equal for two files if one is a later export of the same table."""
        return self.path.parent, self.table, self.kind, self.slice, self.ids

    @property
    def device(self) -> str | None:
        return device_of(self.path) or next(iter(self.ids), None)


@dataclass(slots=True)
class Export:
    """The tables, timelines and databases that the profiler wrote in one export of a run."""

    #: Whether its files were copied out of the profiler's directories, perhaps beside others.
    loose: bool
    tables: list[ProfileFile] = field(default_factory=list)
    timelines: list[ProfileFile] = field(default_factory=list)
    databases: list[ProfileFile] = field(default_factory=list)


def device_of(path: Path) -> str | None:
    if match := re.search(r"/device_(\d+)/(?:[^/]*/)?[^/]*$", path.absolute().as_posix()):
        return match[1]
    return path.suffix[1:] if path.suffix[1:].isdecimal() else None


def device_of_table(path: Path) -> str | None:
    """Return the device id in the path of an exported table, or None if there is none.

    Before CANN 7, a table's rows do not say which device they are about.
    """
    member = _member(path) if re.fullmatch(_EXPORTED, path.name) else None
    return member.device if member else None


def small_files(folder: Folder) -> list[Path]:
    """Return the metadata files that hold a run's settings and clock readings.

    Those in the `host` directory come first.
    """
    names = re.compile(rf"{_COLLECTED}|profiler_info.*")
    paths = [p for p in folder.members if names.fullmatch(p.name) and p.suffix != ".done"]
    return sorted(paths, key=lambda path: path.parent.name != "host")


def mindspore_files(folder: Folder) -> dict[int, list[Path]]:
    """Return MindSpore's own files, grouped by rank."""
    ranks: dict[int, list[Path]] = {}
    for path in folder.members:
        if match := re.fullmatch(_MINDSPORE, path.name):
            ranks.setdefault(int(match["rank"]), []).append(path)
    return dict(sorted(ranks.items()))


def launch_files(folder: Folder) -> list[list[Path]]:
    """Return the tables of `msprof op`, grouped by kernel launch.

    When there are several launches, each has a directory KERNEL/NUMBER/.
    """
    launches: dict[Path, list[Path]] = {}
    for path in sorted(folder.members, key=lambda p: (p.parent.parent, len(p.parent.name), p)):
        if re.fullmatch(_LAUNCH_TABLES, path.name):
            launches.setdefault(path.parent, []).append(path)
    return list(launches.values())


def raw_directory(folder: Folder) -> Path | None:
    """Return the directory that holds the folder's raw profiler data, or None if it has none.

    nputrace cannot read raw data, so the user must run Huawei's export tool on that directory.
    """
    for path in folder.members:
        named = [p for p in path.parents if _RAW_ROOT.fullmatch(p.absolute().name)]
        if named or _RAW.fullmatch(path.name):
            return named[0] if named else folder.path
    return None


def runs(folder: Folder) -> list[list[Export]]:
    """Group a folder's exported files by run, and each run's files by the tool that exported them.

    torch_npu and msprof may both have exported one run, with the same ops. torch_npu's export is
    preferred, and is listed first.
    """
    members = list(filter(None, map(_member, filter(_is_exported, folder.members))))
    if all(m.path.absolute().parent.name not in _OUTPUT_DIRECTORIES for m in members):
        return [[_export(group, loose=True)] for group in _loose_groups(members)]
    newest = {m.identity: m for m in sorted(members, key=lambda member: member.stamp)}.values()
    of_torch = [m for m in newest if m.path.absolute().parent.name == "ASCEND_PROFILER_OUTPUT"]
    of_msprof = [m for m in newest if m not in of_torch]
    return [[_export(group, loose=False) for group in (of_torch, of_msprof) if group]]


def _is_exported(path: Path) -> bool:
    if path.absolute().parent.name in _OUTPUT_DIRECTORIES:
        return True
    return path.parent.name != "sqlite" and bool(re.fullmatch(_EXPORTED, path.name))


def _member(path: Path) -> ProfileFile | None:
    if not (name := _NAME.fullmatch(path.name)):
        return None
    number = name["slice"] or name["late_slice"]
    ids, stamp = tuple(name["ids"].split("_")[1:]), name["stamp"] or ""
    return ProfileFile(
        path, name["table"], name["kind"].lower(), int(number) if number else None, ids, stamp
    )


def _loose_groups(members: list[ProfileFile]) -> list[list[ProfileFile]]:
    """Divide exported files that were copied into one directory into a list for each run.

    A file begins a new run if the current run already has that table, or if its name is in another
    tool's or release's style.
    """

    def generation(member: ProfileFile) -> tuple[bool, bool]:
        return member.table not in _FRAMEWORK_FILES, bool(member.stamp)

    groups: list[list[ProfileFile]] = []
    for member in sorted(members, key=lambda member: (generation(member), member.stamp)):
        same_generation = groups and generation(groups[-1][0]) == generation(member)
        if not same_generation or any(other.identity == member.identity for other in groups[-1]):
            groups.append([])
        groups[-1].append(member)
    return groups


def _export(members: list[ProfileFile], loose: bool) -> Export:
    export = Export(loose)
    for member in sorted(members, key=lambda m: (m.table, m.slice or 0, [*map(int, m.ids)])):
        if member.kind == "db":
            export.databases.append(member)
        elif member.kind == "json" and member.table in ("msprof", "trace_view"):
            export.timelines.append(member)
        elif member.path.parent.name != "timeline":
            export.tables.append(member)
    if not export.timelines:  # older releases write each part of the timeline to its own file
        export.timelines = [m for m in members if m.path.parent.name == "timeline"]
    return export
