"""However a capture arrives, the traces that no revision replaces are those of `convert`."""

import json
import random
from collections import Counter
from itertools import pairwise

import pytest

from nputrace._config import Settings
from nputrace._pipeline.reading import Reading
from tests.support.samples import SAMPLES
from tests.support.trees import received

#: These say how or when a trace was read.
INCIDENTAL = {"npu.capture.id", "npu.revision", "npu.inference.index", "npu.time_source"}


def standing(roots):
    replaced = {link for root in roots if "npu.revision" in root.attributes for link in root.links}
    return [root for root in roots if (root.trace_id, root.span_id) not in replaced]


def described(roots):
    def span_text(span):
        attributes = sorted((k, str(v)) for k, v in span.attributes.items() if k not in INCIDENTAL)
        return str((span.name, span.duration, span.error, attributes))

    return Counter(tuple(sorted(map(span_text, root.walk()))) for root in roots)


def converted(directory):
    reading = Reading((str(directory),), Settings(), lambda diagnostic: None)
    return [root for each in reading.inputs for root in received(reading.traces(each))]


def slices_on_disk(lab):
    events = (
        e for path in lab.traces.iterdir() for e in json.loads(path.read_text())["traceEvents"]
    )
    return [event for event in events if event["ph"] == "X"]


def in_pieces(files, chance, pieces=3):
    """Each file is cut at any bytes, and the files take turns in any order."""
    rests = {}
    for name, data in files.items():
        cuts = [0, *sorted(chance.randint(0, len(data)) for _ in range(pieces - 1)), len(data)]
        rests[name] = [data[start:end] for start, end in pairwise(cuts)]
    turns = [name for name in files for _ in range(pieces)]
    chance.shuffle(turns)
    return [(name, rests[name].pop(0)) for name in turns]


def pause(lab, chance):
    """Short, or longer than the daemon waits for a file to rest, or for an unfinished one."""
    seconds = chance.choice([3, 15, 15, 4000])
    lab.pass_time(3, tick=1.5)
    lab.pass_time(seconds - 3, tick=seconds / 3)
    if chance.random() < 0.2:
        lab.restart()


def assert_as_converted(lab, receiver):
    lab.pass_time(12_000, tick=4000)
    roots = standing(receiver.roots())
    assert described(roots) == described(converted(lab.inbox))
    slices = slices_on_disk(lab)
    assert len(slices) == sum(len(list(root.walk())) for root in roots)
    trace_ids = [event["args"]["trace_id"] for event in slices if "trace_id" in event["args"]]
    assert sorted(trace_ids) == sorted(root.trace_id for root in roots)
    assert lab.counts()["accepted"] == len(receiver.spans())


def encoded(files):
    return {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLES)
def test_any_cuts_in_any_order(lab, receiver, name):
    chance = random.Random(name)
    arrivals = [in_pieces(encoded(SAMPLES[name](3)), chance) for _ in range(6)]
    for turn in zip(*arrivals, strict=True):
        for number, (path, piece) in enumerate(turn):
            lab.write(f"{number}/{path}", piece, "ab")
        pause(lab, chance)
    assert_as_converted(lab, receiver)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_copy_over_itself_sends_nothing_wherever_it_stalls(lab, receiver, name):
    chance, files = random.Random(name), encoded(SAMPLES[name]())
    for path, data in files.items():
        lab.write(path, data, "wb")
    lab.pass_time(15, tick=3)
    sent = len(receiver.spans())
    for path, data in files.items():
        line_end = data.find(b"\n", len(data) // 2) + 1
        for cut in (*chance.sample(range(len(data)), 3), line_end, len(data)):
            lab.write(path, data[:cut], "wb")
            lab.pass_time(900, tick=300)
    assert len(receiver.spans()) == sent > 0
    assert lab.status()["failed"] == lab.status()["unfinished"] == []
