"""Read a single Ascend file, a database or a whole profile directory, and yield its records."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from nputrace._config import Settings, as_text
from nputrace._formats.ascend import database, directories, mindspore
from nputrace._formats.ascend.capture import PREFIX, ROUNDING_NS, AscendCapture
from nputrace._formats.ascend.clocks import Clocks
from nputrace._formats.ascend.directories import Export, ProfileFile
from nputrace._formats.ascend.markers import HEADINGS, export_command
from nputrace._formats.ascend.records import records
from nputrace._formats.ascend.runs import RunStore, overlap
from nputrace._formats.ascend.table_set import TableSet
from nputrace._formats.ascend.timeline import Timeline
from nputrace._input.folder import Folder
from nputrace._input.source import Source, open_file
from nputrace._input.values import typed
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record, Value

_SETTINGS = re.compile(r'"(rank_id|cann_version|torch_npu_version)"\s*:\s*"?([\w.+-]{1,64})')


def read_text(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    capture, clocks = AscendCapture(), Clocks()
    tables = TableSet(capture, clocks)
    device = directories.device_of_table(source.path) if source.path else None
    tables.read(source, device, diagnostics)
    tables.add_ops()
    tables.finish()
    if not capture.found and not mindspore.add_timeline(capture, source, diagnostics):
        timeline = Timeline(clocks, settings.host_calls)
        timeline.read(source, diagnostics)
        capture = timeline.capture()
    for record in chain(tables.launches.records(), records(capture, settings, diagnostics)):
        record.pending = f"{record.key}.{len(capture.ops)}"  # tables have no end marker
        yield record
    if tables.launches.has_only_counters:
        cause = "these are the counters of a kernel under `msprof op`, with no name or duration"
        raise CaptureError(Code.COMPANION, cause, "convert the directory, with its OpBasicInfo.csv")


def read_database(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    return records(database.read(source, diagnostics), settings, diagnostics)


def read_folder(folder: Folder, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    reading = _FolderReading(folder, settings, diagnostics)
    has_journal = any(map(database.is_live_journal, folder.members))
    for record in reading.records():
        reading.recognised = True
        if has_journal or diagnostics.is_cut_short():
            record.pending = f"{record.key}.{folder.modified_ns}"  # it is still being written
        yield record
    if not reading.recognised and (raw := directories.raw_directory(folder)):
        name = shlex.quote(as_text(str(raw)))
        is_job = raw.absolute().name.startswith("JOB")
        remedy = export_command(name) if is_job else f"run `msprof --export=on --output={name}`"
        cause = "this is raw Ascend data, which only the vendor's tools can read"
        raise CaptureError(Code.NOT_EXPORTED, cause, remedy)


class _FolderReading:
    def __init__(self, folder: Folder, settings: Settings, diagnostics: Diagnostics) -> None:
        self._folder, self._settings, self._diagnostics = folder, settings, diagnostics
        self.recognised = False

    def records(self) -> Iterator[Record]:
        captures = list(self._msprof_captures())
        if not any(capture.ops for capture in captures):  # otherwise MindSpore's files repeat them
            ranks = directories.mindspore_files(self._folder).items()
            captures = [self._mindspore_capture(*rank) for rank in ranks] or captures
        for capture in captures:
            self.recognised |= capture.found
            yield from records(capture, self._settings, self._diagnostics)
        for position, paths in enumerate(directories.launch_files(self._folder)):
            tables = TableSet(AscendCapture(), Clocks())
            for path in paths:
                self._read_table(tables, path)
            yield from tables.launches.records(position)

    def _read_table(self, tables: TableSet, path: Path, device: str | None = None) -> None:
        with self._opened(path) as (source, faults):
            if any(map(source.head().lower().__contains__, HEADINGS)):
                tables.read(source, device, faults)

    def _mindspore_capture(self, rank: int, paths: list[Path]) -> AscendCapture:
        capture = AscendCapture(attributes={f"{PREFIX}.rank": rank})
        tables = TableSet(capture, Clocks())
        timelines = [path for path in paths if "timeline_display" in path.name]
        for path in paths:
            if path not in timelines:
                self._read_table(tables, path)
        tables.add_ops()
        for path in timelines:
            with self._opened(path) as (source, faults):
                mindspore.add_timeline(capture, source, faults)
        tables.finish()
        return capture

    def _msprof_captures(self) -> Iterator[AscendCapture]:
        """Yield a capture for each profiled run in the folder, skipping any that repeats another.

        A folder has several runs only if someone copied their files together.
        """
        earlier: list[RunStore] = []
        for exports in directories.runs(self._folder):
            for capture in self._run(exports):
                if capture.found and not any(_repeats(capture.ops, ops) for ops in earlier):
                    earlier.append(capture.ops)
                    yield capture

    def _run(self, exports: list[Export]) -> list[AscendCapture]:
        """Read one run into a capture, trying its exports in order until one of them has ops.

        Return a list that begins with that capture. Any further captures are timelines or databases
        that lay in the same directory, but whose times show them to be of other runs.
        """
        clocks, about = self._small_files()
        capture = AscendCapture(began_ns=clocks.began_ns)
        tables, other_runs = TableSet(capture, clocks), []
        for export in exports:
            _check_slices([*export.tables, *export.timelines], self._diagnostics)
            for member in export.tables:
                self._read_table(tables, member.path, member.device)
            tables.add_ops()
            may_skim = not (self._settings.host_calls or export.loose or tables.has_iterations)
            shortest_ns = capture.ops.shortest_step_ns() if may_skim else 0
            for other in self._other_sources(export, clocks, not capture.ops, shortest_ns):
                if export.loose and not _same_run(capture.ops, other.ops):
                    other_runs.append(other)
                    continue
                capture.merge(other)
                if other.ops:
                    break
            if capture.ops:
                break
        tables.finish()
        capture.attributes |= about
        return [capture, *other_runs]

    def _other_sources(
        self, export: Export, clocks: Clocks, ops_wanted: bool, shortest_ns: int
    ) -> Iterator[AscendCapture]:
        """Lazily yield a capture for each of an export's databases, and one for its timeline.

        The databases come first if `ops_wanted`, since they describe ops better. Otherwise the
        timeline comes first, since it describes the host's calls better. The timeline may skip
        calls shorter than `shortest_ns`.
        """
        databases = map(self._database, export.databases)
        if ops_wanted:
            yield from databases
        capture = self._timeline(export, clocks, shortest_ns)
        if shortest_ns and capture.iterations:  # they divide the ops more finely than steps do
            capture = self._timeline(export, clocks, 0)
        yield capture
        yield from databases

    def _database(self, member: ProfileFile) -> AscendCapture:
        with self._opened(member.path) as (source, faults):
            return database.read(source, faults)
        return AscendCapture()  # it is damaged, which has been reported

    def _timeline(self, export: Export, clocks: Clocks, shortest_work_ns: int) -> AscendCapture:
        timeline = Timeline(clocks, self._settings.host_calls)
        for member in export.timelines:
            with self._opened(member.path) as (source, faults):
                timeline.read(source, faults, shortest_work_ns)
        return timeline.capture()

    def _small_files(self) -> tuple[Clocks, dict[str, Value]]:
        clocks, about = Clocks(), dict[str, Value]()
        for path in directories.small_files(self._folder):
            with self._opened(path) as (source, _):
                clocks.add(path.name, directories.device_of(path), source.head())
                if path.name.startswith("profiler_info"):
                    for name, text in _SETTINGS.findall(source.head()):
                        value = typed(text) if name == "rank_id" else text
                        about[f"{PREFIX}.{name.removesuffix('_id')}"] = value
        return clocks, about

    @contextmanager
    def _opened(self, path: Path) -> Iterator[tuple[Source, Diagnostics]]:
        """Open one of the folder's files, and yield it with the diagnostics for its faults.

        A `CaptureError` in the block is reported under the file's name and not raised, so that the
        other files are still read.
        """
        faults = self._diagnostics.about(as_text(self._folder.name_of(path)))
        with open_file(path, self._folder.others) as source:
            try:
                yield source, faults
            except CaptureError as error:
                faults.fail(error)
            source.report_damage(faults)


def _same_run(ops: RunStore, others: RunStore) -> bool:
    """Return whether two sets of ops could come from the same run.

    They could if they overlap in time, or if either set has no start times to compare.
    """
    extents = ops.extent_ns(), others.extent_ns()
    return None in extents or overlap(*extents, ROUNDING_NS)


def _repeats(ops: RunStore, earlier: RunStore) -> bool:
    """Return whether `ops` duplicates `earlier`, judging by its first op's start and duration."""
    if not (ops and (first := ops.block(0)).starts_ns):
        return False
    times = first.starts_ns[0], first.durations_ns[0]
    blocks = earlier.around((times[0], times[0]))
    return any(
        times in zip(runs.starts_ns or (), runs.durations_ns, strict=False) for runs in blocks
    )


def _check_slices(members: list[ProfileFile], diagnostics: Diagnostics) -> None:
    present = {(member.table, member.slice) for member in members}
    for member in members:
        if member.slice and (member.table, member.slice - 1) not in present:
            cause = f"slice {member.slice - 1} of {member.table} is missing"
            diagnostics.warn(Code.CUT_SHORT, cause, "copy every file of the export")
