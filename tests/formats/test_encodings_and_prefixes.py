"""Logs from containers and consoles: what is learnt from them, and what is only warned of."""

import io
import json
import re
from itertools import chain, zip_longest

import pytest

from nputrace._input import limits
from nputrace._input.log_prefixes import is_bare_document
from nputrace._input.source import open_stream
from tests.formats.test_saved_files import LOGS
from tests.formats.test_saved_files import SAMPLES as TEXTS
from tests.support import armnn, chrome, litert, xcore
from tests.support.samples import SAMPLES


def prefixed(prefix, text):
    return [prefix.format(n=number) + line for number, line in enumerate(text.splitlines(True))]


def interleaved(*logs):
    return "".join(chain.from_iterable(zip_longest(*logs, fillvalue="")))


@pytest.mark.parametrize("sample", [name for name in LOGS if "armnn" not in name])
def test_two_containers_and_a_noisy_third_stay_apart(read, sample):
    """Arm NN's are left out, since it knows an inference by its time and so reads a copy once."""
    benches = [prefixed(f"bench-{number}  | ", LOGS[sample]) for number in (1, 2)]
    noise = prefixed("db-1     | ", "checkpoint 12, 50% done\n" * len(benches[0]))
    result, clean = read(interleaved(*benches, noise, noise, noise)), read(LOGS[sample])
    assert (sorted(result.outlines()), result.codes) == (sorted(clean.outlines() * 2), clean.codes)


@pytest.mark.parametrize(
    "prefix", ["#12 {n}.25 ", "bench\trun\t2026-03-04T09:10:11.{n}Z ", "a.log:{n}:"]
)
def test_a_prefix_whose_numbers_change_is_one_writers(read, prefix):
    assert read("".join(prefixed(prefix, litert.log()))).outlines() == read(litert.log()).outlines()


def test_a_prefix_may_begin_in_the_middle_of_a_log(read):
    text = litert.log() + "filler\n" * 50_000 + "".join(prefixed("bench-1  | ", litert.log()))
    assert sorted(read(text).outlines()) == sorted(read(litert.log() * 2).outlines())


def test_utf_8_that_is_appended_to_utf_16_gets_a_warning(read):
    result = read(xcore.block().encode("utf-16") + xcore.block().encode())
    assert (len(result.inferences), result.codes) == (1, ["encoding"])
    assert read(f"{'卷积层' * 40}\n{xcore.block()}".encode("utf-16")).codes == []


@pytest.mark.parametrize("members", [{"name": "卷积"}, {"args": {"layer": "卷积"}}])
def test_a_name_in_another_encoding_gets_a_warning(read, members):
    text = json.dumps({"traceEvents": [chrome.event("op", 0, 5) | members]}, ensure_ascii=False)
    [warning] = read(text.encode("gbk")).diagnostics
    assert (warning.code, warning.remedy) == ("encoding", "save the file as UTF-8")
    assert read("卷积\n".encode("gbk") + text.encode()).codes == []


def test_a_name_in_one_file_of_a_directory_gets_a_warning(read_directory):
    files = {
        n: t.replace("conv", "c\xf6nv").encode("latin-1") for n, t in SAMPLES["ascend"]().items()
    }
    assert "encoding" in read_directory(files).codes


def test_distinct_xcore_nodes_count_for_more_of_the_limit(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 2_000_000)
    assert read(xcore.block([(n, "XC_pad", 9) for n in range(1000)])).codes == ["limit"]
    assert read(xcore.block([(n % 9 + 1, "XC_pad", 9) for n in range(1000)])).codes == []


def test_lines_that_xcore_passes_over_still_count(read):
    text = "an unrelated line\n" * 30_000 + xcore.block().replace(
        "node 1 ", "x\nnode 1 OP_\nnode 1 "
    )
    assert [fault.line for fault in read(text).diagnostics] == [
        text[: text.index("1 OP_\n")].count("\n") + 1
    ]


def test_each_container_keeps_its_own_model(read):
    logs = (prefixed(f"{name}-1 | ", litert.log().replace("detector", name)) for name in "ab")
    assert [root["npu.model"] for root in read(interleaved(*logs)).inferences] == ["a", "b"]


def inference(*ticks):
    return xcore.block([(n, "XC_pad", count) for n, count in enumerate(ticks)])


def ticks_of(result):
    return sorted(root.duration // 10 for root in result.inferences)


@pytest.mark.parametrize("prefix", ["INFO:harness:", "[main] "])
@pytest.mark.parametrize("labelled", [["Profiling"], ["Cumulative"], ["Profiling", "Cumulative"]])
def test_only_a_messages_first_line_has_the_prefix(read, prefix, labelled):
    report = re.sub("|".join(labelled), lambda word: prefix + word[0], inference(100, 200))
    result = read(f"{prefix}flashing\n{prefix}running\n{report}{prefix}done\n")
    assert (result.outlines(), result.codes) == (read(inference(100, 200)).outlines(), [])


@pytest.mark.parametrize(
    "prefix",
    [
        "10.0.0.1@: ",
        "@: ",
        "@ | ",
        "[1,@]<stdout>:",
        "#1@ {n}.1 ",
        "[board @] {n} ",
        "09:10:{n:02} [@] ",
    ],
)
@pytest.mark.parametrize("turn", [1, 3])
def test_a_number_may_name_a_writer(read, prefix, turn):
    logs = []
    for rank, report in enumerate([inference(100, 200), inference(7000, 9000)]):
        rows = prefixed(prefix.replace("@", str(rank)), report)
        logs.append(["".join(rows[at : at + turn]) for at in range(0, len(rows), turn)])
    result = read(interleaved(*logs))
    assert (ticks_of(result), result.codes) == ([300, 16_000], [])


def test_a_counter_that_restarts_names_no_writer(read):
    boot = "".join(prefixed("I ({n}) main: ", inference(100, 200) * 3))
    assert ticks_of(read(boot * 2)) == [300] * 6


def test_the_number_of_a_source_line_names_no_writer(read):
    rows = inference(100, 200).splitlines(True) * 2
    assert ticks_of(read("".join(f"main.c:{len(row)}: {row}" for row in rows))) == [300] * 2


@pytest.mark.parametrize("sample", [name for name in TEXTS if "armnn" not in name])
@pytest.mark.parametrize("prefix", ["bench-@  | ", "10.0.0.@: "])
def test_interleaved_writers_give_what_they_give_one_after_the_other(read, sample, prefix):
    logs = [prefixed(prefix.replace("@", rank), TEXTS[sample].rstrip("\n") + "\n") for rank in "12"]
    mixed, apart = read(interleaved(*logs)), read("".join(chain(*logs)))
    assert (sorted(mixed.outlines()), mixed.codes) == (sorted(apart.outlines()), apart.codes)


def test_interleaved_arm_nn_documents_stay_apart(read):
    first = armnn.simple_profile(2)
    texts = first, re.sub(r"(?<=\d)0(?=0)", "1", first)
    logs = [prefixed(f"{rank}: ", text) for rank, text in enumerate(texts)]
    expected = sorted(root.duration for text in texts for root in read(text).inferences)
    assert sorted(root.duration for root in read(interleaved(*logs)).inferences) == expected


@pytest.mark.parametrize("sample", LOGS)
def test_a_prefix_may_be_one_plain_word(read, sample):
    result, clean = read("".join(prefixed("bench ", LOGS[sample]))), read(LOGS[sample])
    assert (result.outlines(), result.codes) == (clean.outlines(), clean.codes)


def as_json_lines(key, text):
    records = ({key: line, "stream": "stdout"} for line in text.splitlines(True))
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


@pytest.mark.parametrize("sample", TEXTS)
def test_dockers_json_file_is_unwrapped(read, sample):
    result, clean = read(as_json_lines("log", TEXTS[sample])), read(TEXTS[sample])
    assert (result.outlines(), result.codes) == (clean.outlines(), clean.codes)


@pytest.mark.parametrize("sample", TEXTS)
def test_another_loggers_json_loses_nothing_in_silence(read, sample):
    result = read(as_json_lines("message", TEXTS[sample]))
    assert result.codes or result.outlines() == read(TEXTS[sample]).outlines()


@pytest.mark.parametrize("order", ["le", "be"])
def test_what_follows_an_odd_append_to_utf_16_gets_a_warning(read, order):
    first, second = (
        text.encode(f"utf-16-{order}") for text in ("\ufeff" + inference(1), inference(2))
    )
    result = read(first + b"ok\n" + second)
    assert (ticks_of(result), result.codes) == ([1], ["encoding"])


@pytest.mark.parametrize("line", ["\x1b[0mnode 0 OP_XC_pad 9\n", "узел 0 OP_XC_pad 9\n"])
def test_short_lines_that_are_appended_to_utf_16_get_a_warning(read, line):
    assert read(inference(1).encode("utf-16") + line.encode() * 4).codes == ["encoding"]


def test_a_name_that_is_appended_as_utf_16_gets_a_warning(read):
    appended = litert.log().replace("QUANTIZE", "слой").encode("utf-16-le")
    assert read(b"ok\n" + appended).codes == ["encoding"]


@pytest.mark.parametrize(
    ("start", "line", "expected"),
    [
        ("[\n", '{"ph": "X"},\n', True),
        ('{\n"traceEvents": [\n', '  {"ph": "X"},\n', True),
        ("[\n", '{"dims": [\n  3,\n  -1.5e3,\n  null,\n  [],\n  true\n]},\n', True),
        ("[\n", '12:00:01 {"ph": "X"},\n', False),
        ("", '{"message": "a line of a log"}\n', False),
        ("[\n", 'bench-1  | {"ph": "X"},\n', False),
    ],
)
def test_only_one_long_document_is_not_searched_for_prefixes(start, line, expected):
    with open_stream(io.BytesIO((start + line * 20_000).encode())) as source:
        assert is_bare_document(source) is expected
