"""Read msprof's and torch_npu's SQLite databases. Their times are Unix nanoseconds.

    TASK(startNs, endNs, deviceId, streamId, taskId, globalTaskId, connectionId)
    COMPUTE_TASK_INFO(globalTaskId, name, opType, taskType, blockDim, inputShapes)
    STRING_IDS(id, value)

Tasks without a row in COMPUTE_TASK_INFO are ignored: they are control tasks, or the pieces of an
op in COMMUNICATION_OP. So are views, and the tables about memory and the system.
"""

import math
import re
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path, PurePath
from typing import Any

from nputrace._formats.ascend.capture import PREFIX, AscendCapture, HostCall
from nputrace._formats.ascend.op_tables import TASK_ID
from nputrace._formats.ascend.runs import Task, TaskRun
from nputrace._formats.ascend.schemas import column_of, id_of, value_of
from nputrace._input.source import Source
from nputrace._input.values import integer, snake_case
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Value

_EXPORT_AGAIN = "copy or export it again, after the profiler has finished"
# Columns that hold the id of a string, and what the op table calls them.
_TEXTS = {
    **{
        f"{way}{what}": f"{way}_{snake_case(what)}"
        for way in ("input", "output")
        for what in ("Formats", "DataTypes", "Shapes")
    },
    "attrInfo": "attr_info",
    "opState": "op_state",
    "hf32Eligible": "hf32_eligible",
    "groupName": "group_name",
    "algType": "alg_type",
    "inputDtypes": "input_type",
}
_NUMBERS = ("blockDim", "blockNum", "mixBlockDim", "mixBlockNum", "contextId", "count", "retry")
_TOTAL_TIMES = {"aic_total_time": "aicore_time", "aiv_total_time": "aiv_time"}
_TIMED_TABLES = ("TASK", "CANN_API", "PYTORCH_API", "COMMUNICATION_OP")

_SqlRow = dict[str, Any]


def read(source: Source, diagnostics: Diagnostics) -> AscendCapture:
    try:
        with _connected(source) as connection:
            return _Database(connection, diagnostics).capture()
    except (sqlite3.Error, UnicodeDecodeError) as error:  # a damaged schema raises the latter
        raise CaptureError(
            Code.DAMAGED, f"the database is broken ({error})", _EXPORT_AGAIN
        ) from error


def is_live_journal(path: Path) -> bool:
    """Return whether a file is the SQLite journal of a database that is still open for writing.

    SQLite removes or empties a journal when the database is closed.
    """
    is_journal = path.name.endswith(("-wal", "-journal"))
    return is_journal and path.is_file() and not path.is_symlink() and path.stat().st_size > 0


def sqlite_uri(path: PurePath) -> str:
    """Return the `file:` URI with which SQLite can open a path.

    SQLite refuses a URI that has a host, so the server name of a Windows share is moved into the
    URI's path.
    """
    return re.sub("^file://(?!/)", "file:////", path.as_uri())


@contextmanager
def _connected(source: Source) -> Iterator[sqlite3.Connection]:
    """Open a SQLite database for reading, without creating any file in its directory.

    The database is normally opened in place as `immutable`. That mode ignores changes that are
    still in a journal, so a database that has a journal is copied to a temporary directory and read
    there. So is a compressed database.
    """
    path = source.path
    journals = [Path(f"{path}-{kind}") for kind in ("wal", "journal")] if path else []
    journals = list(filter(is_live_journal, journals))
    with ExitStack() as stack:
        if path and not journals and not source.is_compressed():
            uri = f"{sqlite_uri(path.absolute())}?immutable=1"
        else:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "copy"
            with copy.open("wb") as file:
                file.writelines(source.blocks())
            for journal in journals:
                shutil.copyfile(journal, f"{copy}-{journal.name.rpartition('-')[2]}")
            source.companions += journals
            uri = sqlite_uri(copy)
        connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
        connection.text_factory = lambda text: text.decode(errors="replace")
        yield connection


class _Database:
    def __init__(self, connection: sqlite3.Connection, diagnostics: Diagnostics) -> None:
        self._connection, self._diagnostics = connection, diagnostics
        # Views are left out, since a view could be a query that never ends.
        listed = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self._tables = {name for (name,) in listed}
        self._strings = {row.get("id"): row.get("value") for row in self._rows("STRING_IDS")}

    def capture(self) -> AscendCapture:
        if "STRING_IDS" not in self._tables or self._tables.isdisjoint(_TIMED_TABLES):
            return AscendCapture()
        capture = AscendCapture(found=True)
        launchers = self._add_host(capture)
        devices = {self._id(row, "id"): self._text(row, "name") for row in self._rows("NPU_INFO")}

        def runs() -> Iterator[TaskRun]:
            timed = chain(self._compute(), self._communication([*devices]))
            for row, start_ns, duration_ns, task in timed:
                if launcher := launchers.get(row.get("connectionId")):
                    capture.launches.add(start_ns, duration_ns, launcher)
                yield TaskRun(task, start_ns, duration_ns, task.counters)

        capture.ops.add_each(runs())
        if len(chips := set(devices.values()) - {None}) == 1:
            capture.attributes[f"{PREFIX}.chip"] = str(chips.pop())
        ranks = {self._id(row, "rankId") for row in self._rows("RANK_DEVICE_MAP")} - {None}
        if len(ranks) == 1:
            capture.attributes[f"{PREFIX}.rank"] = value_of("rank", str(ranks.pop()))
        return capture

    def _add_host(self, capture: AscendCapture) -> dict[object, HostCall]:
        """Add the host's calls and steps to the capture, and return the calls by connection id.

        A connection id ties an op on the device to the host call that launched it. If both a
        PyTorch op and a call of Huawei's CANN runtime have the id, the PyTorch op is returned.
        """
        connections = defaultdict(list)
        for row in self._rows("CONNECTION_IDS"):
            connections[row.get("id")].append(row.get("connectionId"))
        launchers = {}
        for table in ("CANN_API", "PYTORCH_API"):
            for row, start_ns, duration_ns in self._timed(table):
                tid = row.get("globalTid")
                thread = str(tid & 0xFFFFFFFF) if isinstance(tid, int) else None
                name = self._text(row, "name") or ""
                call = HostCall(name, start_ns, duration_ns, thread, self._details(row) or None)
                capture.add_call(call)
                connection = row.get("connectionId")
                links = [connection] if table == "CANN_API" else connections[connection]
                launchers.update(dict.fromkeys(links, call))
        for row, start_ns, duration_ns in self._timed("STEP_TIME"):
            step = HostCall("ProfilerStep", start_ns, duration_ns)
            capture.steps.setdefault(str(row.get("id")), step)
        launchers.pop(None, None)
        return launchers

    def _compute(self) -> Iterator[tuple[_SqlRow, int, int, Task]]:
        infos = {row.get("globalTaskId"): row for row in self._rows("COMPUTE_TASK_INFO")}
        counters: dict[object, dict[str, Value]] = defaultdict(dict)
        for row in self._rows("TASK_PMU_INFO"):
            name, value = self._text(row, "name"), row.get("value")
            if name and isinstance(value, int | float) and math.isfinite(value):
                counters[row.get("globalTaskId")].update([_counter(name, value)])
        for row, start_ns, duration_ns in self._timed("TASK"):
            if (key := row.get("globalTaskId")) in infos:
                task = self._task(row | infos[key], "name")
                task.counters |= counters.get(key, {})
                yield row, start_ns, duration_ns, task

    def _communication(self, devices: list[str | None]) -> Iterator[tuple[_SqlRow, int, int, Task]]:
        for row, start_ns, duration_ns in self._timed("COMMUNICATION_OP"):
            task = self._task(row, "opName")
            task.core = "COMMUNICATION"
            task.device = task.device or (devices[0] if len(devices) == 1 else None)
            yield row, start_ns, duration_ns, task

    def _task(self, row: _SqlRow, name: str) -> Task:
        task_id = self._id(row, "taskId")
        return Task(
            self._text(row, name) or "",
            kind=self._text(row, "opType"),
            core=self._text(row, "taskType"),
            device=self._id(row, "deviceId"),
            model_id=self._id(row, "modelId"),
            stream=self._id(row, "streamId"),
            details=self._details(row),
            counters={TASK_ID: value_of(TASK_ID, task_id)} if task_id else {},
        )

    def _details(self, row: _SqlRow) -> dict[str, Value]:
        details: dict[str, Value] = {}
        for column in row:
            if column in _TEXTS and (text := self._text(row, column)):
                details[f"{PREFIX}.{_TEXTS[column]}"] = text.strip('"')
            elif column in _NUMBERS and (number := self._id(row, column)):
                name = column_of(snake_case(column)).attribute
                details[name] = value_of(name, number)
        return details

    def _timed(self, table: str) -> Iterator[tuple[_SqlRow, int, int]]:
        """Yield each row of a table with its start and its duration, and warn of damaged rows."""
        for row in self._rows(table):
            try:
                start_ns = integer(row.get("startNs"))
                if (duration_ns := integer(row.get("endNs")) - start_ns) < 0:
                    raise ValueError("it ends before it starts")
            except ValueError as error:
                cause = f"a row of {table} was left out: {error}"
                self._diagnostics.warn(Code.DAMAGED, cause, _EXPORT_AGAIN)
            else:
                yield row, start_ns, duration_ns

    def _rows(self, table: str) -> Iterator[_SqlRow]:
        if table in self._tables:
            cursor = self._connection.execute(f"SELECT * FROM {table}")
            names = [column[0] for column in cursor.description]
            yield from (dict(zip(names, row, strict=True)) for row in cursor)

    def _text(self, row: _SqlRow, column: str) -> str | None:
        value = row.get(column)
        text = value if isinstance(value, str) else self._strings.get(value)
        return None if text in (None, "", "N/A") else str(text)

    def _id(self, row: _SqlRow, column: str) -> str | None:
        return id_of(str(row.get(column)))


def _counter(name: str, value: float) -> tuple[str, Value]:
    """Convert a database's hardware counter to the attribute name and unit of the CSV op table."""
    name = _TOTAL_TIMES.get(name, snake_case(name))
    if name.endswith("_time"):
        return f"{PREFIX}.{name}_us", round(value / 1000, 3)
    return f"{PREFIX}.{name}", value if name.endswith(("cycles", "fops")) else float(value)
