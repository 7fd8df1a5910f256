"""Finding the captures of a tree."""

import errno
import os
from collections import Counter
from pathlib import Path

import pytest

from nputrace._formats.discovery import find_captures
from nputrace._formats.registry import FORMATS
from tests.formats.test_saved_files import SAMPLES
from tests.support import ascend, openvino, xcore, xplane
from tests.support.files import write_tree
from tests.support.processes import EXAMPLES, invoke, nputrace
from tests.support.spans import roots_of


def test_a_sidecar_is_neither_a_capture_nor_a_member_of_one(tmp_path, read):
    table = "PROF_1/mindstudio_profiler_output/op_summary_1.csv"
    names = ("run.log", "PROF_1", table)
    sidecars = {f"{name}.nputrace.json": "{}" for name in names}
    write_tree(tmp_path, {"run.log": xcore.log(), table: ascend.op_summary(), **sidecars})
    log, directory = find_captures(str(tmp_path), print)
    assert (log.path, directory.folder.members) == (str(tmp_path / "run.log"), (tmp_path / table,))
    assert read(xcore.log(), "run.log.nputrace.json").codes == ["companion"]


@pytest.mark.slow
def test_in_a_tree_of_every_format_each_capture_is_found_once(tmp_path, read, receiver):
    samples = {**SAMPLES, "xplane": xplane.cpu_run()}
    files = {f"lab/{n % 3}/{name}": text for n, (name, text) in enumerate(samples.items())}
    expected = Counter(
        (name, root["npu.format"]) for name, text in samples.items() for root in read(text).roots
    )
    files |= {
        "lab/0/PROF_1/mindstudio_profiler_output/op_summary_1.csv": ascend.op_summary(),
        "lab/1/benchmark_detailed_counters_report.csv": openvino.csv(),
        "lab/1/benchmark_report.csv": openvino.SUMMARY,
        "lab/2/notes.txt": "Tuesday's runs\n",
        "lab/2/earlier.json": invoke("convert", EXAMPLES, "-o", "-").stdout,
    }
    expected["PROF_1", "ascend"] = len(read(ascend.op_summary()).roots)
    expected["benchmark_detailed_counters_report.csv", "openvino"] = 1
    tree = write_tree(tmp_path, files) / "lab"

    done = invoke("convert", tree, "--to", "otlp-proto", "-o", "-")
    watched = nputrace("watch", tree, "--otlp", receiver.url, "--once", "--settle", "0")
    assert (done.returncode, watched.returncode) == (0, 0)
    for roots in (roots_of(done.stdout), receiver.roots()):
        assert Counter((root["file.name"], root["npu.format"]) for root in roots) == expected
    assert {name for _, name in expected} == set(FORMATS)


def test_no_shape_of_tree_raises(tmp_path, monkeypatch):
    odd = ("new\nline.log", os.fsdecode(b"\xff.log"), "PROF_1/host", "x" * 255, "z.log")
    write_tree(tmp_path, dict.fromkeys(odd, ""))
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "up").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.chdir(tmp_path)
    depth, errors = 1100, []
    for _ in range(depth):  # deeper than Python's stack, and longer than a path may be
        Path("JOB_").mkdir()
        os.chdir("JOB_")
        Path("op_summary_1.csv").touch()
    try:
        found = find_captures(str(tmp_path), lambda _, e: errors.append(e), follow_file_links=True)
        assert {str(tmp_path / name) for name in odd} < {capture.path for capture in found}
        assert {error.errno for error in errors} == {errno.ELOOP, errno.ENAMETOOLONG}
    finally:
        for _ in range(depth):  # pytest's own cleaning recurses
            Path("op_summary_1.csv").unlink()
            os.chdir("..")
            Path("JOB_").rmdir()
