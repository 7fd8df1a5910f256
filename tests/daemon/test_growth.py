"""A log that has grown is read from where the last read ended, with the same result."""

import pytest

from nputrace._input import source
from tests.support import armnn, neuron, trinity, xcore

PIECES = {
    "xcore": lambda n: xcore.block([(0, "XC_pad", 900 + n)]),
    "neuron": lambda n: neuron.report((2000 + n,), neuron.START_US + n * 10**7),
    "armnn": lambda n: armnn.simple_profile(1, 9_000_000 + n * 10**6),
    "trinity": lambda n: trinity.kernel_log(total=1500 + n),
}
PIECES["mixed"] = lambda n: PIECES["xcore" if n % 2 else "armnn"](n)


def described(roots):
    return sorted((r["npu.format"], r["npu.inference.index"], r.outline()) for r in roots)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", PIECES)
def test_a_log_read_as_it_grows_equals_the_log_read_whole(lab, receiver, read, name, newline):
    pieces = [f"boot é {n}\n{PIECES[name](n)}".replace("\n", newline) for n in range(5)]
    for piece in pieces:
        lab.write("run.log", piece, "a")
        lab.pass_time(15)
        lab.restart()
    assert len(receiver.inferences()) == 5
    assert described(receiver.inferences()) == described(read("".join(pieces)).inferences)


def test_an_append_does_not_parse_the_log_again(lab, receiver, monkeypatch):
    noise = "an unrelated line\n" * 200_000
    # The history reads a log whole once more, when it first finds that it grows.
    for text in (PIECES["xcore"](0) + noise, PIECES["xcore"](1)):
        lab.write("run.log", text, "a")
        lab.pass_time(15)
    sizes, clean = [], source._clean
    monkeypatch.setattr(source, "_clean", lambda text: sizes.append(len(text)) or clean(text))
    lab.write("run.log", PIECES["xcore"](2), "a")
    lab.pass_time(15)
    assert [root["npu.inference.index"] for root in receiver.inferences()] == [0, 1, 2]
    assert 0 < sum(sizes) < len(noise) / 2
