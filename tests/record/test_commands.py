"""Recipes, on shell scripts that stand in for the vendors' tools, here and through a real sshd."""

import json
import os
import platform
import shlex
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from nputrace._formats.recipes import all_recipes
from nputrace._formats.registry import FORMATS
from nputrace._record.machine import PROBE, describe_board, describe_machine
from tests.analysis.support import comparisons, summaries
from tests.consumers.sshd import sshd
from tests.record.support import is_running, profiles, record, sidecars
from tests.support import litert, neuron, qnn, rknn, tensorrt
from tests.support.files import write_tree
from tests.support.processes import NPUTRACE, eventually
from tests.support.samples import SAMPLES

TRTEXEC = """cat log; for a; do case $a in
--exportProfile=*) cat layers >"${a#*=}";; --exportTimes=*) cat times >"${a#*=}";; esac; done"""


@pytest.fixture(autouse=True)
def board(tmp_path, monkeypatch):
    """The working directory, whose programs are on the PATH. It has the board's TMPDIR."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


@pytest.fixture(params=["here", "sh", pytest.param("ssh", marks=pytest.mark.slow)])
def via(request, board):
    if request.param == "ssh":
        with sshd(board, board / "tmp") as ssh:
            yield ["--via", ssh]
    else:
        yield ["--via", "sh -c"] if request.param == "sh" else []


def tool(directory, name, script, **files):
    write_tree(
        directory, {name: f"#!/bin/sh\ncd {shlex.quote(str(directory))}\n{script}\n", **files}
    )
    (directory / name).chmod(0o755)
    return directory / name


def test_a_well_known_tool_needs_no_flag_and_its_run_is_read_once(board, via):
    log = tensorrt.summary() + tensorrt.printed()
    files = {"log": log, "layers": tensorrt.profile(), "times": tensorrt.times()}
    [found] = profiles("-o", "a dir", *via, "--", tool(board, "trtexec", TRTEXEC, **files))
    assert (found["format"], found["inferences"]) == ("tensorrt", 2)
    assert "Conv + Relu" in [op["type"] for op in found["breakdown"]["ops"]]
    assert (found["board"], found["attributes"]["os.version"]) == platform.uname()[1:3]
    assert not list((board / "tmp").glob("nputrace-*"))


def test_arguments_output_and_status_are_the_programs_own(board, via):
    typed = ["two words", "", "$HOME;`id`", "it's", '"', "*", "a\nb", "{dir}", "--json", "é\\"]
    script = (
        """printf '<%s>' "$@"; echo warned >&2; cat report >"$MTKNN_PROFILER_LOG_PATH"; exit 7"""
    )
    program = tool(board, "app", script, report=neuron.report())
    done = record("-o", "out", "--profiler", "neuron", *via, "--", program, *typed)
    assert done.exit_code == 7
    assert done.stdout.startswith("".join(f"<{word}>" for word in typed))
    assert done.stderr.startswith("warned\n")
    assert [one["format"] for one in summaries("out")] == ["neuron"]
    assert "words" not in str(sidecars(board / "out"))


def test_an_option_or_a_variable_that_the_user_gave_stands(board, monkeypatch):
    tool(board, "benchmark_model", 'echo "$@" $RKNN_LOG_LEVEL; cat log', log=litert.log())
    added = record("--", "nice", "benchmark_model", "--graph=a")
    assert added.stdout.startswith("--graph=a --enable_op_profiling=true\n")
    kept = record("--", "benchmark_model", "--enable_op_profiling=false")
    assert kept.stdout.startswith("--enable_op_profiling=false\n")
    assert record("--profiler", "rknn", "benchmark_model").stdout.startswith("4\n")
    monkeypatch.setenv("RKNN_LOG_LEVEL", "5")
    assert record("--profiler", "rknn", "benchmark_model").stdout.startswith("5\n")


def test_files_are_found_exported_and_not_left_behind(board, via):
    tool(board, "qnn-profile-viewer", 'cat "$OLDPWD/$2" >"$OLDPWD/$4"')
    script = 'mkdir "$2"; cat report >"$2/qnn-profiling-data_0.log"'
    program = tool(board, "qnn-net-run", script, report=qnn.viewer_csv())
    path = ["env", f"PATH={os.environ['PATH']}"]
    done = record("-o", "out", *via, "--", *path, program, "--output_dir", board / "results")
    assert done.exit_code == 0, done.stderr
    assert [(one["format"], one["inferences"]) for one in summaries("out")] == [("qnn", 2)]
    assert not list((board / "results").iterdir())


def test_a_file_from_an_earlier_run_is_not_collected(board):
    [content] = SAMPLES["chrome"]().values()
    tool(board, "app", "cat new >trace.json", new=content, **{"old_trace.json": content})
    os.utime(board / "old_trace.json", (10**9, 10**9))
    [found] = profiles("--profiler", "chrome", "app")
    assert found["captures"] == ["trace.json"]
    assert (board / "trace.json").exists()


def test_a_launcher_runs_the_program_and_a_directory_gets_one_sidecar(board):
    write_tree(board / "made", SAMPLES["ascend"]())
    tool(board, "msprof", 'cp -r made/* "${1#*=}"; shift; "$@"')
    [found] = profiles("-o", "out", "--profiler", "ascend", "--model", "yolo", "--", "true")
    assert (found["format"], found["board"]) == ("ascend", platform.node())
    assert [one["model"] for one in sidecars(board / "out")] == ["yolo"]


def test_a_second_recording_keeps_the_first_and_reports_only_itself(board):
    for mean_us in (4100, 8200):
        tool(board, "benchmark_model", "cat log", log=litert.log(mean_us=mean_us))
        assert [one["typical_ns"] for one in profiles("-o", "out", "--", "benchmark_model")] == [
            mean_us * 1000
        ]
    assert sorted(one["typical_ns"] for one in summaries("out")) == [4_100_000, 8_200_000]


def test_two_commands_take_turns_and_diff_repeats_the_verdict(board):
    logs = {"old": litert.log(mean_us=5000), "new": litert.log(mean_us=5600)}
    tool(board, "benchmark_model", 'echo "$1" >>order; cat "$1"', **logs)
    flags = ["--rounds", 3, "--fail-above", 5, "--json", "--against", "benchmark_model old"]
    done = record("-o", "out", *flags, "--", "benchmark_model", "new")
    [found] = json.loads(done.stdout)["comparisons"]
    assert (done.exit_code, found["pairing"]["unprofiled"]) == (3, False)
    assert found["pairing"]["rounds"] == pytest.approx([0.12] * 3)
    assert (board / "order").read_text().split() == ["old", "new", "new", "old", "old", "new"]
    [later] = comparisons("out/base", "out/new", "--fail-above", 5)
    assert (later["pairing"], later["gates"]) == (found["pairing"], found["gates"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--profiler", "xcore", "true"], 1, "-DTFLMC_XCORE_PROFILE"),
        (["--profiler", "xcore", "no-such-program"], 127, "not found"),
        (["--profiler", "acme", "true"], 2, "is not one of neuron"),
        (["--via", "no-such-ssh", "true"], 127, "no-such-ssh cannot be run"),
        (["--via", "false", "true"], 1, "false ended with status 1 before the program began"),
        (["--via", "ssh '", "true"], 2, "a quote is not closed"),
        (["--fail-above", "5", "--", "true"], 2, "--fail-above needs --against"),
        (["--threads", "2", "--", "true"], 2, "--threads is for a model file"),
        (["--profiler", "none", "--against", "false", "true"], 1, "a run ended with status 1"),
        (["--profiler", "none", "-o", "/dev/null/a", "true"], 1, "cannot be written"),
        (["--via", "sh -c", "model.onnx"], 2, "--via is for a command"),
        (["missing.onnx"], 2, "there is no such file"),
    ],
)
def test_a_fault_is_named(arguments, status, message):
    done = record(*arguments)
    assert (done.exit_code, message in done.stderr) == (status, True), done.stderr


@contextmanager
def service(board, via):
    """Yield `record` once its program has printed a report, and the ids of that and its child."""
    script = """trap 'cat report >"$NPUTRACE_CAPTURE_DIR/last.log"; exit 5' INT
    sleep 100 & cat report; echo $$ $! >pids; echo ready; wait"""
    program = tool(board, "app", script, report=rknn.table())
    command = [*NPUTRACE, "record", "-o", "out", "--profiler", "rknn", *via, "--", program]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        assert "ready\n" in iter(process.stdout.readline, "")
        yield process
    pids = (board / "pids").read_text().split()
    eventually(lambda: not any(map(is_running, pids)), 20)
    eventually(lambda: not list((board / "tmp").glob("nputrace-*")), 20)


@pytest.mark.slow
def test_an_interrupt_ends_the_program_and_keeps_what_it_then_writes(board, via):
    with service(board, via) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 5
    [found] = summaries("out")
    assert [Path(name).name for name in found["captures"]] == ["console.log", "last.log"]


@pytest.mark.slow
def test_a_lost_connection_keeps_what_had_arrived(board):
    tool(board, "noting", 'echo $$ >client; exec "$@"')
    with sshd(board, board / "tmp") as ssh, service(board, ["--via", f"noting {ssh}"]) as process:
        os.kill(int((board / "client").read_text()), signal.SIGKILL)
        assert "what did arrive is kept" in process.communicate(timeout=60)[1]
        assert process.returncode == 1
    assert [(one["format"], one["board"]) for one in summaries("out")] == [
        ("rknn", platform.node())
    ]


def test_a_tar_that_is_cut_keeps_its_first_files(board):
    tool(board, "cutting", 'sh -c "$1" | head -c 40000')
    script = 'cat report; head -c 100000 /dev/zero >"$NPUTRACE_CAPTURE_DIR/large"'
    tool(board, "app", script, report=rknn.table())
    done = record("-o", "out", "--via", "cutting", "--profiler", "rknn", "app")
    assert (done.exit_code, "what did arrive is kept" in done.stderr) == (1, True)
    assert [one["format"] for one in summaries("out")] == ["rknn"]


def test_every_profiler_that_runs_as_a_command_has_a_recipe():
    assert FORMATS.keys() - all_recipes().keys() <= {"aihub"}


def test_python_and_the_shell_describe_a_machine_alike(board):
    files = {
        "sys/devices/system/cpu/cpufreq/policy0/scaling_governor": "schedutil\n",
        "sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "1008000\n",
        "sys/devices/system/cpu/cpufreq/policy4/scaling_cur_freq": "2256000\n",
        "sys/class/devfreq/fdab0000.npu/cur_freq": "1000000000\n",
        "sys/class/thermal/thermal_zone0/temp": "61900\n",
        "sys/class/thermal/thermal_zone1/temp": "-273000\n",
        "proc/sys/kernel/hostname": f"{platform.node()}\n",
        "proc/sys/kernel/osrelease": f"{platform.release()}\n",
    }
    found = describe_machine(write_tree(board, files))
    assert found["attributes"] == {
        "os.version": platform.release(),
        "host.cpu.governor": "schedutil",
        "host.cpu.clock_mhz": 2300,
        "host.npu.clock_mhz": 1000,
        "host.temperature_celsius": 60,
    }
    assert describe_board(subprocess.getoutput(PROBE.replace(" in /", " in ./"))) == found
