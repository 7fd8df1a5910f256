"""Ascend's timelines and databases, the host's calls, and which files are one capture."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from nputrace._formats.discovery import find_captures
from tests.support import ascend, xcore
from tests.support.ascend import (
    EPOCH,
    JOB,
    OUTPUT,
    PROF,
    TORCH,
    database,
    kernel_details,
    timeline,
    us,
)
from tests.support.files import write_tree
from tests.support.processes import invoke

STEP = [
    "inference: inference 0+500",
    "  level: ProfilerStep 0+500",
    "    subgraph: stream 5 (derived) 100+199.5",
]
SOURCES = {
    "table and timeline": {"kernel_details.csv": kernel_details(), "trace_view.json": timeline()},
    "timeline": {"trace_view.json": timeline()},
    "database": {"ascend_pytorch_profiler_3.db": database()},
    "table and database": {
        "kernel_details.csv": kernel_details(Step_Id=lambda run: run + 1),
        "ascend_pytorch_profiler_3.db": database(),
    },
}


def torch(files):
    return {f"{TORCH}/{name}": content for name, content in files.items()}


def ops(root):
    return [span for span in root.walk() if span.tier == "op"]


@pytest.mark.parametrize("source", SOURCES)
def test_steps_from_whichever_files_are_there(read_directory, source):
    nested = f"worker_1_ascend_pt/{OUTPUT}/op_summary_20260102000002.csv"
    info = {"worker_1_ascend_pt/profiler_info_3.json": '{"rank_id": 3, "cann_version": "8.10"}'}
    result = read_directory(torch(SOURCES[source]) | info | {nested: ascend.op_summary([0, 1, 2])})
    assert ([o.splitlines()[:3] for o in result.outlines()], result.codes) == ([STEP] * 2, [])
    root = result.roots[1]
    assert [(op.start - EPOCH, op.duration) for op in ops(root)] == [
        (ascend.PERIOD + start, length) for *_, start, length in ascend.OPS
    ]
    assert (root["npu.ascend.rank"], root["npu.ascend.cann_version"]) == (3, "8.10")
    assert not any(span.links for span in root.walk())


@pytest.mark.parametrize("full_hierarchy", [False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_host_calls_are_linked_and_change_no_latency(read_directory, source, full_hierarchy):
    result = read_directory(torch(SOURCES[source]), host_calls=True, full_hierarchy=full_hierarchy)
    assert ([root.duration for root in result.roots], result.codes) == ([500_000] * 2, [])
    root = result.roots[1]
    calls = root.one("forward").children
    assert [call.name for call in calls] == ["aten::op0", "aten::op1", "aten::op2"]
    assert [op.links for op in ops(root)] == [[(root.trace_id, call.span_id)] for call in calls]


def test_work_that_outlasts_its_step_stays_with_the_step_that_launched_it(read):
    result = read(timeline(step_length=225_000))
    root = result.roots[0]
    assert (root.duration, len(ops(root)), result.codes) == (299_500, 3, [])
    assert len(ops(root.one("ProfilerStep"))) == 1


def call(name, start, length, pid=1, **members):
    members = {"cat": "cpu_op"} if pid == 1 else members
    return {
        "ph": "X",
        "name": name,
        "pid": pid,
        "tid": 12,
        "ts": us(EPOCH + start),
        "dur": length,
        **members,
    }


def test_only_calls_that_enclose_the_work_are_kept_by_default(read):
    more = [call("load", -9000, 5), call("synchronize", 90_000, 250), call("early", 95_000, 130)]
    text = timeline([0], step_length=None, more=more)
    [root] = read(text).roots
    assert [span.name for span in root.walk() if span.tier == "level"] == ["synchronize"]
    setup, everything = read(text, host_calls=True).roots
    assert (setup.tier, everything.duration) == ("setup", root.duration)
    levels = [s.name for r in (setup, everything) for s in r.walk() if s.tier == "level"]
    assert sorted(levels) == [
        *(f"aten::op{n}" for n in range(3)),
        "early",
        "forward",
        "load",
        "synchronize",
    ]


def test_iterations_executions_and_communication_in_a_timeline(read):
    more = [
        call("Iteration 1", 95_000, 210, pid=2),
        call("hcom_allReduce__1_0_1", 110_000, 150, pid=4),
        call("AscendCL@aclmdlExecute", 5000, 400),
    ]
    [root] = read(timeline([0], step_length=None, more=more)).roots
    assert (root.duration, root.one("Iteration").duration, len(ops(root))) == (400_000, 210_000, 4)
    assert root.one("COMMUNICATION").children[0]["npu.op.name"] == "hcom_allReduce__1_0_1"


def test_ops_outside_every_step_are_kept(read):
    steps, rest = read(kernel_details(Step_Id=lambda run: "" if run else 0)).roots
    assert (steps["npu.inference.id"], rest["npu.inference.synthetic"]) == ("0", True)


def test_a_timeline_that_is_cut_before_its_process_names(read):
    result = read(timeline().partition('{"ph": "M"')[0])
    assert ([len(ops(root)) for root in result.roots], result.codes) == ([3, 3], ["cut-short"])


def test_pytorchs_own_trace_is_not_taken_for_one(read):
    text = (
        '[{"ph": "X", "cat": "cpu_op", "name": "a", "ts": 5.5, "dur": 1, "args": {"Thread Id": 1}}]'
    )
    assert [root["npu.format"] for root in read(text).roots] == ["chrome"]


def test_a_database_gives_what_the_table_would(read):
    change = f"INSERT INTO COMMUNICATION_OP VALUES ('hcom_x', {EPOCH + 9}, {EPOCH + 99})"
    root = read(gzip.compress(database(change=change))).roots[0]
    conv = root.one("Conv2D")
    names = ("block_dim", "input_shapes", "aicore_time_us")
    assert [conv[f"npu.ascend.{name}"] for name in names] == [8, "1,3,224;16", 120.0]
    assert (root.one("hcom_x").duration, root["npu.ascend.chip"]) == (90, "Ascend910B")


@pytest.mark.parametrize("writer_is_open", [False, True])
def test_nothing_is_left_beside_a_database(tmp_path, writer_is_open):
    (inbox := tmp_path / "a?b#c").mkdir()
    with closing(sqlite3.connect(inbox / "msprof_20260102000002.db")) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        ascend.fill_database(writer)
        if not writer_is_open:
            writer.close()
        before = {path.name: path.read_bytes() for path in inbox.iterdir()}
        assert "2 inferences" in invoke("convert", inbox, "-o", "-").stderr
        assert {path.name: path.read_bytes() for path in inbox.iterdir()} == before


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (database()[:5000], "damaged"),
        (database().replace(b"startNs", b"\xfftartNs"), "damaged"),
        (database(change="UPDATE TASK SET endNs = NULL WHERE globalTaskId = 1"), "damaged"),
        (database(change="DROP TABLE STRING_IDS"), "binary"),
    ],
)
def test_a_bad_database(read, content, code):
    assert read(content).codes == [code]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        (f"{PROF}/device_0/data/hwts.data.0.slice_0", f"{PROF}`"),
        ("renamed/host/start_info", "msprof --export=on --output="),
        (f"{JOB}/data/anything", "msvp_import.pyc --target="),
        (f"w_ascend_pt/{PROF}/host/data/x", f"{PROF}`"),
    ],
)
def test_raw_data_is_answered_with_the_export_command(read_directory, name, advice):
    [error] = read_directory({name: b"\0\1"}).diagnostics
    assert (error.code, error.severity, advice in error.remedy) == ("not-exported", "error", True)


@pytest.mark.parametrize(
    "text",
    ["$ hiprof.sh --report_infer\nsomething\n", "Task ID   Stream ID   Op Name\n3   5   conv\n"],
)
def test_a_printed_report_is_answered_likewise(read, text):
    [error] = read(text).diagnostics
    assert (error.code, "msvp_import.pyc" in error.remedy) == ("not-exported", True)


def test_an_aborted_run(read_directory):
    calls = timeline([], more=[call("AscendCL@aclrtSetDevice", 0, 9)])
    assert read_directory({f"{OUTPUT}/msprof_20260102000002.json": calls}).codes == ["no-inference"]


def test_which_files_are_one_capture(tmp_path):
    captures = {
        PROF: [
            f"{OUTPUT}/README.txt",
            f"{PROF}/host/start_info",
            f"{PROF}/msprof_20260102000002.db",
        ],
        "run": [
            "run/ASCEND_PROFILER_OUTPUT/x.csv",
            "run/profiler_info.json",
            f"run/{OUTPUT}/y.csv",
        ],
        "loose": ["loose/kernel_details.csv", "loose/trace_view.json"],
    }
    alone = [f"{PROF}/console.log", "loose/before.csv", "loose/kernel_details_2.csv", "host/a.log"]
    write_tree(tmp_path, dict.fromkeys([*alone, *(n for v in captures.values() for n in v)], ""))
    found = {
        one.path.removeprefix(f"{tmp_path}/"): one.folder and sorted(one.folder.members)
        for one in find_captures(str(tmp_path), print)
    }
    expected = {name: sorted(tmp_path / n for n in names) for name, names in captures.items()}
    assert found == expected | dict.fromkeys(alone)
    inner = str(tmp_path / OUTPUT)
    assert [one.path for one in find_captures(inner, print)] == [inner]


def test_files_of_different_runs_that_were_copied_together(read_directory):
    files = {
        "kernel_details.csv": kernel_details([0]),
        "trace_view.json": timeline([1]),
        "op_summary_20260101000000.csv": ascend.op_summary([0]),
        "op_summary_20260102000000.csv": ascend.op_summary([2]),
        "op_summary_20260103000000.csv": ascend.op_summary([3]),
    }
    starts = [ops(root)[0].start for root in read_directory(files).roots]
    assert starts == [EPOCH + 100_000 + run * ascend.PERIOD for run in range(4)]


def test_a_name_alone_proves_nothing(read_directory):
    [root] = read_directory({"JOB7/data/console.log": xcore.block()}).roots
    assert root["npu.format"] == "xcore"
