"""The two binary readers meet any damage with a diagnostic. For a longer run, use --damages."""

import gzip
import io
import random
import struct

import pytest

from nputrace._config import Settings
from nputrace._formats import registry
from nputrace._input import limits
from nputrace._input.source import Source
from nputrace._model.diagnostics import Diagnostics
from nputrace._timeline.traces import Origin, traces
from tests.formats import test_executorch, test_xplane
from tests.support import executorch, xplane
from tests.support.trees import END_NS, received

SEEDS = {
    "real ETDump": test_executorch.REAL.read_bytes(),
    "Ethos-U": executorch.dump(executorch.load(), executorch.ethos_u(20_000)),
    "Qualcomm": executorch.one_call(
        executorch.delegated("relu:OpId_2 (cycles)", 0, 9),
        executorch.delegated("Accelerator (execute) time (us)", 0, 40),
    ),
    "log": executorch.log().encode(),
    "real XPlane": test_xplane.REAL.read_bytes(),
    "GPU": xplane.gpu_run(),
}
EXTREMES = (b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"\xff" * 9 + b"\x01")


def damaged(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        at, other = (chance.randrange(len(data) or 1) for _ in range(2))
        patch = chance.choice(
            [chance.randbytes(1), chance.choice(EXTREMES), data[other : other + 8]]
        )
        replaced = chance.choice([len(patch)] * 12 + [0, 20, len(data)])
        data[at : at + replaced] = patch
    return bytes(data)


def outcome(content):
    """Return how many traces reach a backend, and the diagnostics."""
    faults, settings = Diagnostics("capture"), Settings()
    records = registry.read(Source(io.BytesIO(content), None, END_NS), settings, faults)
    roots = received(traces(records, Origin("capture", None, END_NS), settings, faults))
    return len(roots), list(faults)


@pytest.mark.parametrize("name", SEEDS)
def test_damage_gives_traces_or_a_cause(name, request):
    chance = random.Random(name)
    for _ in range(request.config.getoption("--damages")):
        count, faults = outcome(damaged(SEEDS[name], chance))
        assert count or faults
        assert [fault.cause for fault in faults if fault.code == "internal"] == []


@pytest.mark.parametrize("saved", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("limit", "content"),
    [
        ("nputrace._formats.executorch.records.MAX_ETDUMP_BYTES", executorch.run()),
        ("nputrace._formats.xplane.records.MAX_XPLANE_BYTES", xplane.cpu_run()),
        ("nputrace._input.limits.MAX_HELD_BYTES", executorch.run()),
        ("nputrace._input.limits.MAX_HELD_BYTES", xplane.cpu_run()),
    ],
    ids=["ETDump's size", "XPlane's size", "ETDump's events", "XPlane's events"],
)
def test_past_a_limit_it_is_refused_unless_more_memory_is_allowed(
    monkeypatch, limit, content, saved
):
    monkeypatch.setattr(limit, 300)
    count, [fault] = outcome(saved(content))
    assert (count, fault.code) == (0, "limit")
    monkeypatch.setenv(limits.MEMORY_VARIABLE, "1000000")
    assert outcome(saved(content))[1] == []


def test_an_etdump_cannot_multiply_its_events_by_sharing_them():
    small = executorch.dump([None], [None] * 1000 + executorch.execution(), *[[]] * 1000)
    data = bytearray(small)
    vector = data.index(struct.pack("<I", 1002), 12) + 4
    large_block = vector + 4 + struct.unpack_from("<I", data, vector + 4)[0]
    for at in range(vector, vector + 4 * 1002, 4):
        struct.pack_into("<I", data, at, large_block - at)
    count, [fault] = outcome(bytes(data))
    assert (count < 10, fault.code) == (True, "damaged")
