"""Reading on from a cursor yields what a whole read yields after that point."""

import io
from itertools import zip_longest

import orjson
import pytest

from nputrace._config import Settings
from nputrace._formats import registry
from nputrace._formats.cursor import Cursor
from nputrace._input.source import Source
from nputrace._model.diagnostics import Diagnostics
from tests.support import armnn, neuron, trinity, xcore

REPORTS = {
    "xcore": lambda n: xcore.block([(0, "XC_pad", 900 + n)]),
    "neuron": lambda n: neuron.report((2000 + n,), neuron.START_US + n * 10**7),
    "armnn": lambda n: armnn.simple_profile(1, 9_000_000 + n * 10**6),
    "trinity": lambda n: trinity.kernel_log(total=1500 + n),
}


def read(text, cursor=None):
    source = Source(io.BytesIO(text.encode()), None, 0)
    records = registry.read(source, Settings(), Diagnostics(""), cursor)
    return {record.key: (record.index, record.pending) for record in records}


def logcat(pid, text):
    return [f"01-02 03:04:05.678 {pid} {pid} I app: {line}\n" for line in text.splitlines()]


@pytest.mark.parametrize("name", REPORTS)
@pytest.mark.parametrize("interleaved", [False, True])
def test_a_read_resumed_after_any_line_misses_nothing(name, interleaved):
    first, second, last = (logcat(100 + n % 2, REPORTS[name](n)) for n in range(3))
    if interleaved and name != "trinity":  # the kernel is one writer
        first, second = [a + b for a, b in zip_longest(first, second, fillvalue="")], []
    log = [*first, *second, *last]
    whole = read("".join(log))
    for cut in range(1, len(log), len(log) // 25 + 1):
        early = read("".join(log[:cut]), cursor := Cursor())
        late = read("".join(log), Cursor.load(cursor.dump([]))[0])
        finished = {key: value for key, value in early.items() if not value[1]}
        assert late.items() <= whole.items()
        assert whole.keys() <= {*finished, *late}


def test_a_cursor_of_another_version_is_dropped():
    members = {"searched": 9, "places": {"trinity 1": [[9, 2, 1], 1]}, "found": True}
    assert Cursor.load(orjson.dumps(["0.1.0", [], members])) is None


def test_no_layout_has_lost_its_stored_name():
    stored = {
        **dict.fromkeys(("armnn", "ethosn", "onnxruntime", "xcore"), ("profile",)),
        "ascend": ("export", "hiprof"),
        "chrome": ("trace",),
        "litert": ("report",),
        "neuron": ("report", "flows"),
        "openvino": ("csv", "json", "statistics"),
        "qnn": ("table", "text", "qhas"),
        "rknn": ("report", "other_table"),
        "tensorrt": ("profile", "times", "printed"),
        "trinity": ("dump", "kernel_log", "one_trace"),
    }
    for name, layouts in stored.items():
        assert {layout.name for layout in registry.FORMATS[name].layouts} >= set(layouts)
