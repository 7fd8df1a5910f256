"""`msprof op`, ais_bench, and what directly launched kernels leave in the op table."""

import sqlite3
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath

import pytest

from nputrace._config import Settings
from nputrace._formats import registry
from nputrace._formats.ascend.database import sqlite_uri
from nputrace._formats.discovery import find_captures
from nputrace._model.diagnostics import Diagnostics
from tests.support.files import write_tree

OP_TABLE = "Model ID,Stream ID,Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us)\n"
BASIC_INFO = "Op Name,Op Type,Task Duration(us),Block Dim,Device Id,Current Freq,Rated Freq,\n"
PIPES = (
    "block_id,sub_block_id,aic_time(us),aic_cube_ratio,aic_mte2_ratio,aiv_vec_ratio,\n"
    "0,cube0,50.000000,0.100000,0.900000,N/A,\n1,cube0,40.000000,0.300000,0.900000,N/A,\n"
)
SUMMARY = """[INFO] load model /models/toy.om success
[INFO] -----------------Performance Summary------------------
[INFO] H2D_latency (ms): min = 0.25, max = 0.75, mean = 0.5, median = 0.5, percentile(99%) = 0.7
[INFO] NPU_compute_time (ms): min = 3.0, max = 5.0, mean = 3.5, median = 3.25, percentile(99%) = 4.9
[INFO] throughput 1000*batchsize.mean(4)/NPU_compute_time.mean(3.5): 1142.85
[INFO] ------------------------------------------------------
"""


def test_control_rows_are_neither_ops_nor_damage(read):
    result = read(
        OP_TABLE + "-1,0,N/A,N/A,UNKNOWN,1790000000000000.999,-0.001\n"
        "-1,4,N/A,N/A,AI_CORE,1790000007000000.000,50.0\n"
        "-1,4,N/A,N/A,PLACE_HOLDER_SQE,1790000007000050.040,0.02\n"
        "-1,4,N/A,N/A,AI_CORE,1790000007000050.080,40.0\n"
    )
    [root] = result.roots
    assert (result.codes, root.duration) == ([], 90_080)
    assert [span.duration for span in root.walk() if span.tier == "op"] == [50_000, 40_000]
    assert {span.name for span in root.walk() if span.tier == "op"} == {"unnamed kernel"}
    assert "npu.ascend.model_id" not in root.one("stream 4").attributes


def test_an_op_may_be_called_mean(read):
    [root] = read(f"Step Id,{OP_TABLE},,,Mean,ReduceMean,AI_CORE,1790000000000000.320,900\n").roots
    assert (root.one("ReduceMean")["npu.op.name"], root.duration) == ("Mean", 900_000)


def test_totals_say_so_and_keep_the_spread_of_their_calls(read):
    [root] = read(
        "OP Type,Core Type,Count,Total Time(us),Min Time(us),Avg Time(us),Max Time(us)\n"
        "Scan,AI_VECTOR_CORE,50,200.0,3.5,4.0,4.5\n"
    ).roots
    op = root.one("Scan")
    assert (root["npu.total"], op.duration, op["npu.calls"]) == (True, 200_000, 50)
    assert (op["npu.duration.min_ns"], op["npu.duration.max_ns"]) == (3500, 4500)


def test_a_launch_under_msprof_op_gets_the_mean_counters_of_its_blocks(read_directory):
    info = BASIC_INFO + "toy_gemm,cube,52.000000,2,0,1800,1800,\n"
    result = read_directory({"OPPROF_1_A/OpBasicInfo.csv": info, "OPPROF_1_A/L2Cache.csv": PIPES})
    [root] = result.roots
    op = root.one("toy_gemm")
    assert (result.codes, root.duration, op["npu.core.id"]) == ([], 52_000, "AI_CORE")
    assert "npu.inference.synthetic" not in root.attributes
    assert (op["npu.ascend.aic_mac_ratio"], op["npu.ascend.aicore_time_max_us"]) == (0.2, 50)


def test_launches_keep_their_order_and_kernels_are_models(read_directory):
    files = {
        f"OPPROF_1_A/{kernel}/{n}/OpBasicInfo_2026010100000{n}.csv": (
            f"{BASIC_INFO}{kernel},vector,{n},2,0,1800,1800,\n"
        )
        for kernel, n in (("add", 2), ("add", 10), ("mul", 3))
    }
    roots = read_directory(files).roots
    assert [(root["npu.model"], root.duration) for root in roots] == [
        ("add", 2000),
        ("add", 10_000),
        ("mul", 3000),
    ]


def test_counters_alone_name_the_file_that_they_need(read):
    [diagnostic] = read(PIPES).diagnostics
    assert (diagnostic.code, "OpBasicInfo.csv" in diagnostic.remedy) == ("companion", True)


def test_ais_bench_gives_an_averaged_inference_for_each_summary(read):
    result = read(SUMMARY + SUMMARY.replace("mean = 3.5", "mean = 3.75"))
    assert (result.codes, [root.duration for root in result.roots]) == ([], [3_500_000, 3_750_000])
    assert (
        result.roots[0].attributes.items()
        >= {
            "npu.timing": "averaged",
            "npu.model": "toy",
            "npu.duration.min_ns": 3_000_000,
            "npu.duration.median_ns": 3_250_000,
            "npu.ascend.h2d_latency_mean_ns": 500_000,
            "npu.ascend.batch_size": 4,
        }.items()
    )
    assert "npu.inference.count" not in result.roots[0].attributes


def test_a_mean_that_may_have_been_cut_is_not_used(read):
    result = read(SUMMARY[: SUMMARY.index("mean = 3.5") + 8])
    assert (result.roots, result.codes) == ([], ["cut-short"])


def test_a_binary_log_gets_the_export_command(read):
    [diagnostic] = read(bytes(range(256)), "hwts.data.0.slice_0").diagnostics
    assert (diagnostic.code, "msprof --export=on" in diagnostic.remedy) == ("not-exported", True)


@pytest.mark.parametrize(("ending", "is_pending"), [(",5.0\n", False), ("", True)])
def test_a_directory_with_a_table_that_is_being_written_is_pending(tmp_path, ending, is_pending):
    row = "1,4,stem,Conv2D,AI_CORE,1790000007000000.000"
    write_tree(tmp_path, {"op_summary_20260101000000.csv": f"{OP_TABLE}{row},5.0\n{row}{ending}"})
    [found] = find_captures(str(tmp_path), print)
    [record] = registry.read(found.folder, Settings(), Diagnostics(""))
    assert bool(record.pending) == is_pending


def test_a_database_on_a_windows_share_is_named_without_a_host(tmp_path):
    assert sqlite_uri(PureWindowsPath(r"\\lab\runs\a b.db")) == "file:////lab/runs/a%20b.db"
    assert sqlite_uri(PureWindowsPath(r"C:\runs\a.db")) == "file:///C:/runs/a.db"
    # On POSIX too, SQLite refuses a host, and takes a path that begins with two slashes.
    with pytest.raises(sqlite3.OperationalError, match="authority"):
        sqlite3.connect("file://lab/runs/a.db", uri=True)
    with closing(sqlite3.connect(sqlite_uri(PurePosixPath(f"/{tmp_path}/a.db")), uri=True)) as db:
        db.execute("CREATE TABLE t (n)")
    assert (tmp_path / "a.db").exists()


def test_starts_that_were_rounded_are_kept_and_are_no_fault(read):
    rows = (("stem", "123.5", "300.1"), ("body", "423.5", "200.62"), ("head", "624", "50"))
    lines = [f"1,2,{name},Add,AI_CORE,1790000000000{start},{us}\n" for name, start, us in rows]
    result = read(OP_TABLE + "".join(lines))
    ops = result.roots[0].named("Add")
    assert (result.codes, result.roots[0].duration) == ([], 550_500)
    assert [(op.start - ops[0].start, op.duration) for op in ops] == [
        (0, 300_100),
        (300_000, 200_620),
        (500_500, 50_000),
    ]
