import re
import shutil
import time
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from tests.analysis.support import command
from tests.daemon.test_history import LOG, SLOWER, STEADY, start, wait
from tests.support import onnxruntime, rknn, trinity, xcore
from tests.support.history import inferences, write_night, write_nights
from tests.support.receiver import Reply, partial_success
from tests.web.support import figures_in, listening, text_of, words

SERIES = "/series?board=b0&model=m0&format=rknn"
BROKEN = trinity.dump(version=99)


def test_an_empty_lab_says_so(lab):
    wait(lab)
    assert "No captures yet" in words(lab)
    assert "None yet" in words(lab, "/captures")
    assert "There are none" in words(lab, "/files")


def test_a_capture_has_the_figures_of_summary_and_microseconds_keep_their_digits(lab):
    path = lab.write("a.log", inferences(1, 900, 77) + inferences(3, 31, 11))
    wait(lab)
    with listening(lab) as get:
        page = re.sub("<figure.*?</figure>", "", get("/capture?n=1").data.decode(), flags=re.DOTALL)
    printed = figures_in(command("summary", path, columns=200).stdout)
    assert figures_in(text_of(page)) == printed
    assert "42.00 µs" in printed
    assert "42.00 µs" in words(lab)


def test_an_average_is_called_one(lab):
    lab.write("summary.log", xcore.block(listed=[]))
    wait(lab)
    assert "830.00 µs averaged" in words(lab, "/captures")
    assert "1 inference," not in (page := words(lab, "/capture?n=1"))
    assert "The profiler's averages" in page


def test_files_that_are_not_recognised_are_counted_on_the_first_page(lab):
    lab.write("a.log", "booting\n")
    wait(lab)
    assert "No profile was recognised in 1 file" in words(lab)


def test_boards_are_in_natural_order_and_a_search_ignores_case_in_any_script(lab):
    for board in ("prüf-10", "prüf-2"):
        write_nights(lab.inbox, [inferences()], board)
    start(lab, lab.destinations[1:])
    assert re.findall(r"prüf-\d+", words(lab))[:2] == ["prüf-2", "prüf-10"]
    assert "prüf-2/m0" in words(lab, "/captures?q=PR%C3%9CF")


def test_a_capture_says_where_it_is_queued_and_the_page_when_that_has_recovered(lab, receiver):
    receiver.respond = lambda _: Reply(503)
    lab.write("a.log", inferences())
    wait(lab)
    assert re.search(r"1 thing needs attention.* is down .*503", words(lab))
    assert re.search(r"chrome Delivered otlp Queued \d+ spans waiting", words(lab, "/capture?n=1"))
    receiver.respond = lambda _: Reply(200)
    wait(lab)
    assert re.search("Nothing needs attention.*Recovered", words(lab))
    assert "otlp Delivered" in words(lab, "/capture?n=1")


def test_a_capture_says_who_refused_it(lab, receiver):
    receiver.respond = lambda _: Reply(400)
    lab.write("a.log", inferences())
    wait(lab)
    assert "has refused spans" in words(lab)
    assert "a.log refused" in words(lab, "/captures")
    assert re.search(r"otlp Refused \d+ spans: .*400", words(lab, "/capture?n=1"))


def test_a_capture_says_that_it_was_partly_rejected_and_the_next_does_not(lab, receiver):
    receiver.respond = lambda _: partial_success(2, "too old")
    lab.write("a.log", inferences())
    wait(lab)
    receiver.respond = lambda _: Reply(200)
    lab.write("b.log", inferences(conv_us=20_000))
    wait(lab)
    partly = r"chrome Delivered otlp Partly rejected .* rejected 2 spans: too old"
    assert re.search(partly, words(lab, "/capture?n=1"))
    assert "otlp Delivered" in words(lab, "/capture?n=2")
    assert re.findall(r"(\w\.log) refused", words(lab, "/captures")) == ["a.log"]


def test_a_waiting_file_says_what_happens_next_and_then_which_inference_failed(lab):
    lab.now, whole = 1_800_000_000.0, xcore.block()
    lab.write("a.log", whole + whole[: whole.index("node 2")])
    lab.restart(unfinished_after_s=600)
    wait(lab)
    assert re.search("Waiting since 2027-01-15 08:00 UTC.* by 2027-01-15 08:10 UTC", words(lab))
    assert "a.log still growing" in words(lab, "/captures")
    lab.pass_time(600, tick=100)
    assert "growing" not in words(lab, "/captures")
    assert "Waiting" not in words(lab)
    assert re.search("1 inference failed.*Counting from 0: 1", words(lab, "/capture?n=1"))


def test_a_log_is_marked_as_growing_until_it_has_been_unchanged_for_a_while(lab, monkeypatch):
    lab.now = now = time.time()
    monkeypatch.setattr("nputrace._web.captures.time", SimpleNamespace(time=lambda: now))
    lab.write("a.log", xcore.block())
    lab.pass_time(30)
    assert re.search("a.log (?!still growing)", words(lab, "/captures"))
    lab.write("a.log", xcore.block(), "a")
    lab.pass_time(30)
    now = lab.now
    assert "a.log still growing" in words(lab, "/captures")
    now += 600
    assert "growing" not in words(lab, "/captures")


def test_deleted_failures_do_not_crowd_out_the_latest(lab):
    old = [lab.write(f"old{number}.json", BROKEN) for number in range(8)]
    wait(lab)
    lab.write("today.json", BROKEN)
    for path in old:
        path.unlink()
    wait(lab)
    assert ("today.json" in (page := words(lab)), "old0.json" in page) == (True, False)
    assert re.search("today.json.*since deleted.*old0.json", words(lab, "/files"))


def test_a_missing_directory_needs_attention(lab):
    shutil.rmtree(lab.inbox)
    wait(lab)
    assert f"{lab.inbox} cannot be listed" in words(lab)


def test_all_captures_can_be_paged_and_searched(lab):
    for number in range(55):
        write_night(lab.inbox, f"B{number % 2}/m/n{number:02}/run.log", number, xcore.block())
    start(lab, lab.destinations[1:])

    def found(query):
        return re.findall(r"/n(\d\d)/", words(lab, f"/captures?{query}"))

    assert (len(found("")), found("page=2"), found("page=3")) == (
        50,
        ["50", "51", "52", "53", "54"],
        [],
    )
    assert (found("q=b1+N51"), found("q=N5"), found("q=%25+*")) == (["51"], [], [])


def test_a_series_compares_across_its_change_or_any_two_runs(lab):
    write_nights(lab.inbox, STEADY + SLOWER * 3)
    start(lab)
    assert re.search(r"From n08 to n20 .*/stem/Conv.*\+4.00 ms", words(lab, SERIES))
    assert "From n01 to n02" in words(lab, f"{SERIES}&base=n01&new=n02")
    lab.state.history.thin(keep=(), max_bytes=0)
    assert "was thinned out" in words(lab, f"{SERIES}&base=n01&new=n02")


def test_runs_of_a_language_model_are_compared_phase_by_phase(lab):
    def generation(prefill_us):
        events = []
        for n, (tokens, time_us) in enumerate([(32, prefill_us), *[(1, 2000)] * 5]):
            args = {"op_name": "MatMul", "input_type_shape": [{"float": [1, tokens]}]}
            node = onnxruntime.event("head_kernel_time", 10**5 * n, time_us, "Node", **args)
            events += node, onnxruntime.event("model_run", 10**5 * n, time_us)
        return onnxruntime.profile(*events)

    write_nights(lab.inbox, [generation(10_000), generation(50_000)])
    start(lab)
    page = words(lab, "/series?board=b0&model=m0&format=onnxruntime")
    assert re.search("prefill Slower: from 10.00 ms to 50.00 ms.* decode .*from 2.000 ms", page)


def test_a_latency_that_is_summed_from_the_ops_is_marked_wherever_it_is_listed(lab):
    write_nights(lab.inbox, [rknn.table([("Conv", "NPU", 366, "", "", "a")])])
    start(lab)
    assert "366.00 µs ops only" in words(lab, "/captures")
    [series] = lab.state.history.series()
    page = words(lab, "/series?" + urlencode(series.key._asdict()))
    assert "366.00 µs (ops only)" in page
    assert "366.00 µs ops only" in page


def test_a_confirmed_change_is_not_called_noise_and_runs_with_no_spread_have_no_band(lab):
    write_nights(lab.inbox, [inferences(1)] * 9 + [inferences(1, conv_us=12_000)] * 4)
    start(lab)
    [change] = lab.state.history.assessment().changes
    page = words(lab, f"/change?id={change.id}")
    assert "Slower: from 10.00 ms to 14.00 ms" in page
    assert "noise may explain" in words(lab, SERIES)
    assert ("noise may explain" in page, "The band" in page) == (False, False)


def test_a_change_gives_its_date_and_links_to_the_captures_on_each_side(lab):
    write_nights(lab.inbox, STEADY + SLOWER)
    start(lab)
    [change] = lab.state.history.assessment().changes
    for path in ("/", SERIES, f"/change?id={change.id}"):
        assert re.search(rf"Since {change.first_run_at[:10]}[^(]*\(run n09\)", words(lab, path))

    def linked(label):
        with listening(lab) as get:
            page = get(f"/change?id={change.id}").data.decode()
        return words(lab, "/" + re.search(f'href="([^"]*)"[^>]*>{label} <', page)[1])

    assert "10.00 ms" in linked("The capture before")
    assert "14.00 ms" in linked("The capture after")
    with listening(lab) as get:
        assert get(f"/change?id={change.id}").data.count(b'href="capture?') == 2
    lab.state.history.thin(keep=(), max_bytes=0)
    assert "10.00 ms" in linked("The capture before")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        *(
            (path, 404)
            for path in ("/change?id=0", "/series", "/capture?n=2", "/templates/base.html")
        ),
        ("/capture?n=99999999999999999999999", 404),
        ("/series?board=%ff&model=%00", 404),
        (f"{SERIES}&base=nothing", 404),
        (f"{SERIES}&base=n00&new=nothing", 404),
        (f"{SERIES}&base=n00&page=-1", 200),
        ("/captures?page=999999999999&q=%ff'", 200),
    ],
)
def test_odd_requests(lab, path, status):
    write_night(lab.inbox, LOG, 0)
    start(lab)
    with listening(lab) as get:
        assert get(path).status == status
