"""Keys, digests and ids depend on what a file says, and on nothing of ours."""

import marshal
from dataclasses import replace

import pytest

from nputrace._config import Settings
from nputrace._formats import registry
from nputrace._model import identity
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.identity import Named, digest_of_times, record_digest, trace_ids
from nputrace._model.records import Link, Record, Tier, shared_op
from nputrace._model.trees import leaves
from nputrace._timeline.traces import Origin, traces
from tests.support.samples import SAMPLES, opened
from tests.support.trees import END_NS, inference


def records_of(name, directory):
    with opened(SAMPLES[name](), directory) as capture:
        return list(registry.read(capture, Settings(), Diagnostics(name)))


def as_lists(span):
    return replace(span, children=[as_lists(child) for child in span.children], launcher=None)


@pytest.mark.parametrize("starts_ns", [None, [0, 7]])
@pytest.mark.parametrize("lengths_only_below", [(), {Tier.INFERENCE}])
def test_leaves_and_a_list_are_the_same(starts_ns, lengths_only_below):
    ops, counters = [shared_op(name, Tier.OP) for name in "ab"], {"x": [None, 1], "y": [None] * 2}
    root = replace(inference(20), children=leaves(ops, [5, 6], starts_ns, counters))
    listed = as_lists(root)
    assert digest_of_times(root, lengths_only_below) == digest_of_times(listed, lengths_only_below)
    assert record_digest(Record(root, "")) == record_digest(Record(listed, ""))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_has_the_same_digests_as_lists(name, tmp_path):
    for record in records_of(name, tmp_path):
        assert record_digest(record) == record_digest(replace(record, root=as_lists(record.root)))


@pytest.mark.parametrize("name", SAMPLES)
def test_no_class_of_ours_is_hashed(name, tmp_path, monkeypatch):
    def check(value):
        if type(value) in (tuple, list):
            for item in value:
                check(item)
        elif not isinstance(value, Named):
            marshal.dumps(value)  # it refuses all but the built-in types themselves

    hashed, original = [], identity._hash
    monkeypatch.setattr(identity, "_hash", lambda c, size: hashed.append(c) or original(c, size))
    records = records_of(name, tmp_path)
    assert list(traces(records, Origin(name, name, END_NS), Settings(), Diagnostics(name)))
    assert hashed
    check(hashed)


def test_the_id_of_a_linked_trace_is_the_released_one():
    trace_id, _ = trace_ids("key", 3, Link(b"t" * 16, b"\xff" * 8))
    assert trace_id.hex() == "bb1d9cce38ebc218bf7469a5b8d1f4ed"
