import json
import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from nputrace._analysis.history.decisions import Decisions
from nputrace._analysis.history.report import Report
from nputrace._analysis.runs.summary import summarise
from nputrace._config import Settings
from nputrace._config.roots import Root
from nputrace._daemon import retry_requests
from nputrace._state.history_decisions import write_decisions
from tests.analysis.support import command, summaries
from tests.daemon.test_metrics import metered
from tests.support import litert, xcore
from tests.support.history import DAY_NS, TEMPLATE, day_name, inferences, write_night, write_nights
from tests.support.processes import CORPUS

STEADY, SLOWER = [inferences()] * 9, [inferences(conv_us=12_000)] * 4
LOG = "b0/m0/n00/run.log"


def start(lab, destinations=None, **options):
    lab.restart(destinations, Root(lab.inbox, Settings(path_templates=(TEMPLATE,))), **options)
    wait(lab)


def wait(lab):
    lab.pass_time(120, tick=20)


def runs(lab):
    return [run for series in lab.state.history.series() for run in series.runs]


def counts(lab):
    return [run.inferences for run in runs(lab)]


@pytest.mark.parametrize("gate", [["--fail-above", "5"], ["--fail-on-silent"]])
def test_no_gate_passes_while_captures_are_unread(lab, gate):
    write_nights(lab.inbox, STEADY[:2])
    start(lab)
    write_nights(lab.inbox, STEADY[:2], "b1")
    lab.restart()
    lab.pass_time(0.1)
    done = command("history", "--state", lab.state.directory, *gate)
    assert (done.exit_code, "gate cannot be checked" in done.stderr) == (1, True)
    wait(lab)
    assert command("history", "--state", lab.state.directory, *gate).exit_code == 0


def test_a_run_is_dated_by_its_capture_and_outlasts_it(lab):
    ran_at_ns = write_night(lab.inbox, LOG, 20).stat().st_mtime_ns
    start(lab, forget_after_s=1)
    write_night(lab.inbox, "keep.txt", 0, "an empty directory is taken for an unmounted share")
    shutil.rmtree(lab.inbox / "b0")
    lab.pass_time(3 * 86_400, tick=43_200)
    assert [(run.name, run.at_ns, run.typical_ns) for run in runs(lab)] == [
        ("n00", ran_at_ns, 10**7)
    ]


@pytest.mark.parametrize("at_first", [1, 30])
def test_a_log_that_grows_is_one_run_with_the_figures_of_the_whole(lab, at_first):
    path = lab.write(LOG, inferences(1, conv_us=50_000) + inferences(at_first - 1))
    for conv_us in (9000, 30_000, 7000):
        start(lab)
        lab.write(LOG, inferences(6, conv_us), "a")
    start(lab)
    [run], [whole], history = runs(lab), summaries(path), lab.state.history
    assert (run.inferences, run.typical_ns) == (at_first + 18, whole["typical_ns"])
    [stored] = map(summarise, history.capture_stats(*run.captures))
    assert [op.own_ns for op in stored.breakdown.ops] == [
        op["own_ns"] for op in whole["breakdown"]["ops"]
    ]


@pytest.mark.parametrize("name", [LOG, "unnamed.log"])
def test_a_retry_counts_once_even_after_a_touch_and_a_rename(lab, receiver, name):
    path = write_night(lab.inbox, name, 5)
    start(lab)
    [before], spans = runs(lab), len(receiver.spans())
    path = path.rename(path.with_stem(f"{path.stem}-1"))
    wait(lab)
    os.utime(path)
    wait(lab)
    retry_requests.request(lab.state_directory, [str(path)])
    wait(lab)
    assert (runs(lab), len(receiver.spans())) == ([before], 2 * spans)


def test_a_second_destination_and_a_change_of_destination_count_once(lab):
    lab.write(LOG, inferences(2))
    for total, destinations in enumerate([slice(1), slice(1, 2), slice(2), slice(1)], 2):
        start(lab, lab.destinations[destinations])
        assert counts(lab) == [total]
        lab.write(LOG, inferences(1), "a")


def test_a_revision_replaces_what_it_revises(lab, receiver):
    whole = xcore.block()
    lab.write(LOG, whole + whole[: whole.index("node 2")])
    start(lab, unfinished_after_s=1)
    lab.write(LOG, whole[whole.index("node 2") :], "a")
    wait(lab)
    [capture] = lab.state.history.captures()
    assert len(receiver.inferences()) == 3
    assert (counts(lab), capture.failed, capture.about.warnings) == ([2], 0, {})


def test_a_kill_between_a_chunk_and_the_end_of_its_read_loses_nothing(lab, receiver):
    lab.write(LOG, inferences(2))
    start(lab)
    lab.write(LOG, inferences(3), "a")
    while lab.counts()["read"] == len(receiver.spans()) and len(receiver.inferences()) == 2:
        lab.now += 0.5
        lab.daemon.hint()
        lab.daemon.step()
    assert counts(lab) == [2]
    start(lab)
    assert counts(lab) == [5]


def test_new_content_at_an_old_path_is_a_new_run_and_a_rotated_copy_is_not(lab):
    path = lab.write("run.log", inferences(2))
    start(lab)
    lab.write("run.log", inferences(3, conv_us=9000))
    wait(lab)
    shutil.copy(path, path.with_name("run.log.1"))
    lab.write("run.log", inferences(4, conv_us=7000))
    wait(lab)
    assert counts(lab) == [2, 3, 4]


def test_the_captures_of_an_archive_count_once_after_a_retry(lab, tmp_path):
    tree = write_nights(tmp_path / "tree", STEADY[:2])
    archive = shutil.make_archive(lab.inbox / "night", "gztar", tree)
    start(lab)
    retry_requests.request(lab.state_directory, [archive])
    wait(lab)
    assert counts(lab) == [4, 4]


@pytest.mark.corpus
def test_the_daemon_and_a_tree_give_the_same_runs_of_real_captures(lab):
    tree = shutil.copytree(CORPUS / "neuron", lab.inbox / "neuron")
    lab.restart(unfinished_after_s=1)
    wait(lab)
    stored, read = (
        json.loads(command("history", *source, "--json").stdout)["series"]
        for source in (["--state", lab.state_directory], [tree])
    )
    assert stored == read != []


def test_runs_expire_by_when_they_were_read(lab):
    lab.now = time.time()
    write_night(lab.inbox, LOG, 0)
    start(lab, keep_history_s=4 * 86_400)
    lab.pass_time(3 * 86_400, tick=86_400)
    write_night(lab.inbox, "b0/m0/n01/run.log", 3000)
    lab.pass_time(3 * 86_400, tick=43_200)
    assert [run.name for run in runs(lab)] == ["n01"]


def test_a_board_whose_clock_is_years_behind_is_silent_only_when_no_capture_comes(lab):
    lab.now = time.time()
    write_nights(lab.inbox, STEADY[:4], last_nights_ago=1500)
    start(lab)
    assessment = lab.state.history.assessment()
    for days, is_silent in ((1, False), (2, True)):
        [board] = Report(assessment, Decisions(), time.time_ns() + days * DAY_NS).boards
        assert (board.silent, "check its clock" in board.problem) == (is_silent, True)


def current(lab):
    return Report(lab.state.history.assessment(), Decisions(), time.time_ns())


@pytest.mark.parametrize("name", [day_name, "n{0}".format], ids=["dates", "numbers"])
def test_a_backlog_of_files_with_no_date_is_in_the_order_of_its_names(lab, name):
    lab.now = time.time()
    for night, text in enumerate(STEADY + SLOWER):
        os.utime(write_night(lab.inbox, f"b/m/{name(night)}/run.log", 0, text), (0, 0))
    start(lab)
    [change], [board] = current(lab).changes, current(lab).troubled
    assert (change.change, change.first_run) == (pytest.approx(0.4), name(9))
    assert "no usable date" in board.problem


@pytest.mark.parametrize("good_nights", [0, 2])
def test_runs_with_wrong_dates_and_no_telling_names_are_in_the_order_of_coming(lab, good_nights):
    lab.now, names = time.time() - 5 * 86_400, ["zz", "yy", "cc", "aa", "bb"]
    for night, name in enumerate(names):
        nights_ago = 5 - night if night < good_nights else 2000 + night / 86_400
        write_night(lab.inbox, f"b/m/{name}/run.log", nights_ago)
        start(lab)
        lab.now += 86_400
    assert [run.name for run in runs(lab)] == names


def test_an_old_capture_that_is_copied_in_says_nothing_about_its_board(lab):
    lab.now = time.time() - 3600
    write_nights(write_nights(lab.inbox, STEADY[:4]), STEADY[:4], "dead", last_nights_ago=3)
    start(lab)
    lab.now += 1800
    for board in ("b0", "dead"):
        write_night(lab.inbox, f"{board}/m0/old/run.log", 800)
    wait(lab)
    found = [(board.silent, board.problem) for board in current(lab).boards]
    assert (len(runs(lab)), found) == (10, [(False, None), (True, None)])


def test_a_model_that_stopped_is_silent_though_its_board_has_a_wrong_clock(lab):
    lab.now = time.time()
    last = write_night(lab.inbox, "b0/x/n09/run.log", 1499)
    write_nights(write_nights(lab.inbox, STEADY[:4], "b0", "x", 1500), STEADY[:4], "b0", "y", 1506)
    start(lab)
    assert [one.name for _, one in current(lab).silent] == ["y"]
    [board] = current(lab).troubled
    assert time.strftime("%Y-%m-%d", time.gmtime(last.stat().st_mtime)) in board.problem


def test_a_board_whose_files_hold_no_profile_is_to_check_until_one_does(lab):
    write_night(lab.inbox, LOG, 0, "booting\n")
    start(lab)
    assert [(one.name, one.is_unreadable) for one in current(lab).troubled] == [("b0", True)]
    write_night(lab.inbox, "b0/m0/n01/run.log", 0)
    wait(lab)
    assert current(lab).troubled == []


def test_a_capture_with_no_inference_has_the_date_of_its_file_and_its_board(lab):
    event = {"cat": "Session", "name": "session_initialization", "ph": "X", "ts": 3, "dur": 900}
    text = json.dumps([event | {"pid": 1, "tid": 1, "args": {}}])
    path = write_night(lab.inbox, "b0/m0/n00/run.json", 2, text)
    start(lab)
    [capture] = lab.state.history.captures()
    assert (capture.board, capture.at_ns) == ("b0", path.stat().st_mtime_ns)


def write_resnet(root, night, ops, ticks=900):
    text = xcore.block([(n, "XC_conv2d_v2", ticks) for n in range(ops)])
    write_night(root, f"n{night}/resnet-{ops}.log", 9 - night, text)


def test_a_series_of_an_earlier_release_is_not_taken_over_by_another_model(lab):
    write_resnet(lab.inbox, 0, 18)
    start(lab)
    with closing(sqlite3.connect(lab.state_directory / "state.sqlite")) as db, db:
        db.execute("UPDATE series SET file = NULL, ops = NULL")
    for night, ops in ((1, 50), (2, 18)):
        write_resnet(lab.inbox, night, ops)
        start(lab)
    found = {one.key.model: len(one.runs) for one in lab.state.history.series()}
    assert found == {"resnet": 2, "resnet-50": 1}


def test_joined_states_tell_models_with_no_name_apart_by_their_ops(lab, tmp_path):
    states = []
    for name, nights in (("a", [(0, 18), (1, 18)]), ("b", [(2, 50), (3, 18), (4, 50)])):
        lab.inbox, lab.state_directory = tmp_path / name, tmp_path / f"{name}.state"
        for night, ops in nights:
            write_resnet(lab.inbox, night, ops)
            start(lab)
        states += ["--state", lab.state_directory]
    found = json.loads(command("history", *states, "--json").stdout)["series"]
    assert {one["model"]: len(one["runs"]) for one in found} == {"resnet": 3, "resnet-50": 2}


def test_a_series_that_the_join_renamed_is_accepted_in_its_own_daemon(lab, tmp_path):
    states = []
    for name, ops in (("a", 18), ("b", 50)):
        lab.inbox, lab.state_directory = tmp_path / name, tmp_path / f"{name}.state"
        for night in range(10):
            write_resnet(lab.inbox, night, ops, ticks=900 if night < 6 else 100 * ops)
        start(lab)
        states += ["--state", lab.state_directory]

    def statuses():
        each = states[:2], states[2:], [*states, "--model", "resnet-50"]
        return [command("history", *flags, "--fail-above", 5).exit_code for flags in each]

    found = json.loads(command("history", *states, "--json").stdout)["changes"]
    [id] = [change["id"] for change in found if change["models"] == ["resnet-50"]]
    command("history", *states, "--accept", id)
    assert statuses() == [3, 0, 0]
    command("history", *states, "--undo", id)
    assert statuses() == [3, 3, 3]


def test_launches_that_are_added_to_a_log_each_night_are_one_series(lab):
    for night in range(3):
        launches = litert.latency(5000) * (night + 1)
        write_night(lab.inbox, LOG, 2 - night, launches)
        start(lab)
    assert [len(series.runs) for series in lab.state.history.series()] == [3]


def test_several_states_are_one_lab_and_each_daemon_learns_what_is_accepted(lab, tmp_path):
    states = []
    for board in "abc":
        write_nights(tmp_path / "all", STEADY + SLOWER, board)
    for boards in ("ab", "bc"):
        lab.inbox, lab.state_directory = tmp_path / boards, tmp_path / f"{boards}.state"
        for board in boards:
            shutil.copytree(tmp_path / "all" / board, lab.inbox / board)
        start(lab)
        states += ["--state", lab.state_directory]
    found = json.loads(command("history", *states, "--json").stdout)
    [change] = found["changes"]
    assert (change["boards"], len(change["ops"])) == (["a", "b", "c"], 1)
    assert [len(one["runs"]) for one in found["series"]] == [13] * 3
    assert "/stem/Conv" in command("history", *states, "--html").stdout
    command("history", *states, "--accept", change["id"])
    assert [
        command("history", "--state", s, "--fail-above", 5).exit_code for s in states[1::2]
    ] == [0, 0]


def test_a_file_from_the_future_is_dated_by_when_it_was_read(lab):
    lab.now = time.time()
    write_night(lab.inbox, LOG, -400)
    start(lab)
    assert runs(lab)[0].at_ns / 1e9 == pytest.approx(time.time(), abs=200)


def test_thinning_drops_old_op_detail_but_no_latency_and_no_explanation(lab):
    write_nights(lab.inbox, STEADY + SLOWER * 4)
    start(lab)
    history, before = lab.state.history, runs(lab)
    [series], [change] = history.series(), history.assessment().changes
    history.thin(keep=before[5].captures, max_bytes=0)
    kept = [run.name for run in runs(lab) if history.run_stats(series.key, run)]
    assert {"n00", "n05", *(f"n{n:02}" for n in range(9, 25))} <= set(kept)
    assert (len(kept) <= 19, runs(lab)) == (True, before)
    write_night(lab.inbox, "b0/m0/n25/run.log", -0.1, SLOWER[0])
    start(lab)
    assert lab.state.history.assessment().changes[0].ops == change.ops != []


def test_a_confirmed_change_is_logged_once_and_is_a_metric_until_it_is_accepted(lab, caplog):
    write_nights(lab.inbox, STEADY + SLOWER)
    start(lab)
    points = metered(lab)
    wait(lab)
    [change] = lab.state.history.assessment().changes
    [line] = [record for record in caplog.records if change.id in record.message]
    assert (line.levelname, line.fields["event"]) == ("WARNING", "change")
    assert line.message.partition(": ")[2].startswith("m0 is 40.0% slower on b0 since 20")
    assert "(run n09); Conv:/stem/Conv went from 8.00 ms" in line.message
    labels = "id", "direction", "host.name", "npu.model"
    assert points("npu.latency.change", *labels) == {
        f"{change.id} slower b0 m0": pytest.approx(0.4)
    }
    assert points("npu.run.latency", "host.name", "npu.model") == {"b0 m0": 0.014}
    command("history", "--state", lab.state_directory, "--accept", change.id)
    assert points("npu.latency.change") == {}


def test_an_unconfirmed_change_is_neither_logged_nor_a_metric(lab, caplog):
    write_nights(lab.inbox, STEADY + SLOWER[:1])
    start(lab)
    assert len(lab.state.history.assessment().changes) == 1
    assert ("slower" in caplog.text, metered(lab)("npu.latency.change")) == (False, {})


def test_a_silent_board_is_logged_and_a_metric_until_it_reports(lab, caplog):
    write_nights(write_nights(lab.inbox, STEADY[:4]), STEADY[:4], "old", last_nights_ago=3)
    start(lab)
    assert caplog.text.count("silent: Board old last ran 3 days ago") == 1
    write_night(lab.inbox, "old/m0/n09/run.log", 0)
    assert metered(lab)("npu.board.silent", "host.name") == {"b0": 0, "old": 1}
    start(lab)
    assert metered(lab)("npu.board.silent", "host.name") == {"b0": 0, "old": 0}


def test_a_model_that_stopped_on_one_board_is_logged_and_a_metric(lab, caplog):
    for board, model, nights_ago in (("a", "x", 0), ("b", "x", 3), ("b", "y", 0)):
        write_nights(lab.inbox, STEADY[:4], board, model, nights_ago)
    start(lab)
    assert "silent: Model x on b last ran 3 days ago" in caplog.text
    assert metered(lab)("npu.model.silent", "npu.model") == {"x": 1, "y": 0}


def test_a_retired_board_is_not_logged_as_reporting_again(lab, caplog):
    caplog.set_level("INFO")
    write_nights(lab.inbox, STEADY[:4], "old", last_nights_ago=3)
    start(lab)
    write_decisions(lab.state_directory, Decisions(retired={"old": time.time_ns()}))
    lab.pass_time(120, tick=60)
    assert "board old is retired" in caplog.text


def test_names_carry_no_terminal_escapes_into_the_metrics(lab):
    points = metered(lab)
    lab.write("\x1b[2Jb/\x1b]0;m\x07/a.log", xcore.log())
    wait(lab)
    for name in ("npu.board.last_capture", "npu.board.silent", "npu.inference.duration"):
        assert list(points(name, "host.name")) == ["\\x1b[2Jb"]
    assert list(points("npu.run.latency", "npu.model")) == ["\\x1b]0;m\\x07"]
