"""Links to Perfetto, to a backend and to a download appear only when they work."""

import io
import json
import re
import zipfile
from urllib.parse import unquote

import pytest

from nputrace._config import Settings
from nputrace._config.roots import Root
from nputrace._export.directory import TraceDirectory
from nputrace._export.format_lookup import trace_format
from tests.daemon.test_history import wait
from tests.support import tensorrt, xcore
from tests.support.history import inferences
from tests.support.receiver import Reply, partial_success
from tests.web.support import listening, words

TRACE_URL = "http://127.0.0.1:1/trace/{trace_id}"


def log(*times_us):
    return "".join(inferences(1, time_us, 0) for time_us in times_us)


def opened(lab, receiver, number=1):
    """Return the durations of the inferences that the Perfetto link and the backend's open."""
    in_perfetto = in_backend = None
    with listening(lab, trace_url=TRACE_URL) as get:
        page = get(f"/capture?n={number}").data.decode()
        for route in re.findall(r'href="(\w+\.html)"', page):
            viewer = get(f"/{route}").data.decode()
            start_ns, end_ns = re.search(r"visStart=(\d+)&amp;visEnd=(\d+)", viewer).groups()
            assert get("/" + re.search('data-trace="(.*?)"', viewer)[1]).status == 200
            in_perfetto = int(end_ns) - int(start_ns)
    for trace_id in re.findall(r"/trace/(\w+)", page):
        [root] = [root for root in receiver.inferences() if root.trace_id == trace_id]
        in_backend = root.duration
    return in_perfetto, in_backend


@pytest.mark.parametrize("format", ["chrome", "perfetto"])
def test_both_open_the_typical_inference_as_a_log_grows(lab, receiver, format):
    lab.restart([TraceDirectory(lab.traces, format=format), lab.destinations[1]])
    lab.write("a.log", log(90_000, 1000, 2100, 3000))
    wait(lab)
    assert opened(lab, receiver) == (2_100_000, 2_100_000)
    for time_us in (7000, 7010, 7020, 7030, 7040, 7050, 7060):
        lab.write("a.log", log(time_us), "a")
        wait(lab)
    assert opened(lab, receiver) == (7_000_000, 7_000_000)


@pytest.mark.parametrize("format", ["chrome", "perfetto"])
def test_neither_opens_a_failed_inference_and_nor_does_view(lab, receiver, format):
    lab.restart([TraceDirectory(lab.traces, format=format), lab.destinations[1]])
    aborted = xcore.block().partition("node 2")[0]
    lab.write("a.log", aborted * 2 + xcore.block())
    wait(lab)
    assert opened(lab, receiver) == (830_000, 830_000)
    [path] = lab.traces.iterdir()
    start_ns, end_ns = trace_format(format).typical_window(io.BytesIO(path.read_bytes()))
    assert end_ns - start_ns == 830_000


@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("settings", [Settings(rebase=True), Settings(model="renamed")])
def test_a_destination_that_was_added_later_is_opened_by_its_own_ids(
    lab, receiver, settings, first, is_archived
):
    lab.restart([lab.destinations[first]])
    if is_archived:
        with zipfile.ZipFile(lab.inbox / "night.zip", "w") as archive:
            archive.writestr("a.log", log(90_000, 1000, 2100, 3000))
            archive.writestr("b.log", log(500))
    else:
        lab.write("a.log", log(90_000, 1000, 2100, 3000))
    wait(lab)
    assert opened(lab, receiver)[1 - first] is None
    lab.restart(root=Root(lab.inbox, settings))
    wait(lab)
    assert opened(lab, receiver) == (2_100_000, 2_100_000)


@pytest.mark.parametrize("reply", [Reply(503), Reply(400), partial_success(2, "too old")])
def test_there_is_no_link_to_a_backend_that_may_not_have_the_trace(lab, receiver, reply):
    receiver.respond = lambda _: reply
    lab.write("a.log", log(1000))
    wait(lab)
    assert opened(lab, receiver) == (1_000_000, None)


def test_an_inference_that_the_detail_budget_cut_is_not_opened(lab, receiver):
    lab.restart(root=Root(lab.inbox, Settings(detail_every=3)))
    lab.write("a.log", log(90_000, 1000, 2100, 3000))
    wait(lab)
    assert opened(lab, receiver) == (3_000_000, 3_000_000)


def test_neither_opens_the_warm_up(lab, receiver):
    lab.write("a.log", log(2040, 1000, 1000, 3000, 3200))
    wait(lab)
    assert opened(lab, receiver) == (3_000_000, 3_000_000)


def test_if_only_the_warm_up_kept_its_ops_both_open_that_and_the_page_says_so(lab, receiver):
    lab.restart(root=Root(lab.inbox, Settings(detail_every=10)))
    lab.write("a.log", log(90_000, 2000, 2000, 2000))
    wait(lab)
    assert opened(lab, receiver) == (90_000_000, 90_000_000)
    assert "so the buttons open one of 90.00 ms" in words(lab, "/capture?n=1")


def test_the_chart_and_both_links_show_one_inference_of_a_long_run(lab, receiver):
    lab.write("a.log", log(*(90_000 if n % 30 == 0 else 2000 + n * 7 % 101 for n in range(150))))
    wait(lab)
    in_perfetto, in_backend = opened(lab, receiver)
    assert in_perfetto == in_backend == pytest.approx(2_050_000, rel=0.005)
    assert f"A typical inference: {in_backend / 1e6:.3f} ms" in words(lab, "/capture?n=1")


def test_the_list_the_links_and_the_first_report_are_of_one_run(lab, receiver):
    runs = ([("a", time_ms), ("b", time_ms)] for time_ms in (1.0, 20.0))
    lab.write("a.log", "".join(map(tensorrt.printed, runs)))
    wait(lab)
    assert "2.000 ms" in words(lab, "/captures")
    assert "2.000 ms" in words(lab, "/capture?n=1").partition("1 of 2,")[2].partition("2 of 2")[0]
    assert opened(lab, receiver) == (2_000_000, 2_000_000)


def test_what_an_earlier_release_exported_still_has_its_links(lab, receiver):
    lab.write("a.log", log(1000, 2000, 3000))
    wait(lab)
    with lab.state.transaction():
        lab.state.history._db.execute("UPDATE records SET duration_ns = NULL, chunk = NULL")
    in_perfetto, in_backend = opened(lab, receiver)
    assert in_perfetto == in_backend is not None


def test_a_download_is_named_after_its_capture_whatever_that_is_called(lab):
    lab.write('prüf/a"; b=\r\n%41.log', inferences())
    wait(lab)
    [capture] = lab.state.history.captures()
    with listening(lab) as get:
        response = get(f"/{capture.capture_id}.perfetto.json")
    header = response.headers["Content-Disposition"]
    name = re.fullmatch(r"attachment; filename\*=UTF-8''([\w.%-]+)", header, re.ASCII)[1]
    assert re.fullmatch(r"prüf_a_b_\w*41\.log\.perfetto\.json", unquote(name))
    assert json.loads(response.data)["traceEvents"]
