"""Logs from containers and consoles: what is learnt from them, and what is only warned of."""

import json
from itertools import chain, zip_longest

import pytest

from nputrace._input import limits
from tests.formats.test_saved_files import LOGS
from tests.support import chrome, litert, xcore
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
