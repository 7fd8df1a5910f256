"""Reading on from a cursor yields what a whole read yields after that point."""

import io
from itertools import zip_longest

import orjson
import pytest

from nputrace._config import Settings
from nputrace._formats import registry
from nputrace._formats.cursor import _FIRST_LAYOUTS, Cursor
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


def test_a_cursor_of_the_first_release_names_layouts_by_position():
    before = REPORTS["trinity"](0)
    place = [[len(before), before.count("\n") + 1, 1], 1]
    members = {"searched": len(before), "places": {"trinity 1": place}, "found": True}
    cursor, _ = Cursor.load(orjson.dumps(["0.1.0", [], members]))
    log = before + REPORTS["trinity"](1)
    assert list(read(log, cursor).items()) == list(read(log).items())[1:]


def test_no_layout_has_lost_its_stored_name():
    for name, layouts in _FIRST_LAYOUTS.items():
        assert {layout.name for layout in registry.FORMATS[name].layouts} >= set(layouts)
