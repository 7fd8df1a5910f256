import re

from tests.daemon.test_history import STEADY, start, wait
from tests.support.history import inferences, write_night, write_nights
from tests.web.support import listening, words


def test_a_board_s_name_finds_only_that_board(lab):
    for board in ("board-1", "board-10", "board-1-spare"):
        write_nights(lab.inbox, STEADY[:1], board)
    start(lab)
    assert re.findall(r"(\S+)/m0", words(lab, "/captures?q=board-1")) == ["board-1"]
    assert "board-10" not in words(lab, "/captures?q=m0+BOARD-1")


def test_a_capture_that_was_just_copied_in_is_first_whatever_its_date(lab):
    write_nights(lab.inbox, STEADY)
    start(lab)
    write_night(lab.inbox, "b0/m0/archived/run.log", 100)
    wait(lab)
    assert re.findall(r"m0/(\w+)/run", words(lab))[0] == "archived"


def test_a_warning_goes_when_its_file_is_fixed(lab):
    lab.write("a.log", inferences().replace("8000", "8x00", 1))
    lab.write("b.nputrace.json", "{")
    lab.write("b.log", inferences())
    wait(lab)
    assert len(re.findall(r"\d warning", words(lab))) == 2
    lab.write("a.log", inferences())
    lab.write("b.nputrace.json", "{}")
    lab.write("b.log", inferences(), "a")
    wait(lab)
    assert re.findall(r"\d warning", words(lab)) == []


def test_it_does_not_say_that_all_is_well_while_captures_are_unread(lab):
    write_nights(lab.inbox, STEADY[:2])
    start(lab)
    write_nights(lab.inbox, STEADY[:2], "b1")
    lab.restart()
    lab.pass_time(0.1)
    assert re.search("Catching up .* so far; the daemon is catching up", words(lab))
    wait(lab)
    assert "Nothing needs attention" in words(lab)


def test_a_log_that_keeps_growing_is_no_backlog(lab):
    for _ in range(8):
        lab.write("a.log", inferences(), "a")
        lab.pass_time(20, tick=10)
    lab.write("a.log", inferences(), "a")
    lab.pass_time(0.1)
    assert "Nothing needs attention" in words(lab)


def test_a_board_to_check_needs_attention(lab):
    write_nights(lab.inbox, ["booting\n"], "broken")
    start(lab)
    assert "1 thing needs attention" in words(lab)
    assert "Check board broken No profile could be read" in words(lab)


def test_the_grid_does_not_take_a_partial_fix_from_what_is_left_of_a_slowdown(lab):
    nights = [inferences(conv_us=us) for us in (8000, 12_000, 9000) for _ in range(8)]
    write_nights(lab.inbox, nights)
    start(lab)
    assert "11.00 ms +10% slower" in words(lab)


def test_the_grid_has_every_change_of_a_series_and_marks_a_board_to_check(lab):
    nights = [inferences(conv_us=us) for us in (8000, 13_000, 19_000, 25_300) for _ in range(5)]
    write_nights(write_nights(lab.inbox, nights), ["booting\n"], "broken")
    start(lab)
    assert "27.30 ms +50% +40% +30% broken to check" in words(lab)


def test_a_model_that_stopped_on_one_board_needs_attention_and_links_to_its_series(lab):
    for board, model, nights_ago in (("a", "x", 0), ("b", "x", 3), ("b", "y", 0)):
        write_nights(lab.inbox, STEADY[:4], board, model, nights_ago)
    start(lab)
    assert "1 thing needs attention" in words(lab)
    with listening(lab) as get:
        assert b'board=b&amp;model=x&amp;format=rknn">Model x on b has not' in get("/").data
