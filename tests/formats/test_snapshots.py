"""Each sample's spans, keys and ids, as text in tests/snapshots.

After a deliberate change, run this with UPDATE_SNAPSHOTS=1 and review the difference.
"""

import os

import pytest

from nputrace._config import Settings
from nputrace._formats import registry
from nputrace._model.diagnostics import Diagnostics
from nputrace._timeline.traces import Origin, traces
from tests.support.processes import PROJECT
from tests.support.samples import FORMATS, SAMPLES, opened
from tests.support.trees import END_NS, received


def span_lines(span, origin_ns, depth=0):
    times = f"{span.start - origin_ns}+{span.duration} ns"
    error = f" error={span.error!r}" if span.error else ""
    yield f"{'  ' * depth}{span.tier} {span.name!r} {times} id={span.span_id}{error}"
    attributes = (f"{k}={v!r}" for k, v in sorted(span.attributes.items()) if k != "npu.tier")
    yield f"{'  ' * depth}  | {' '.join(attributes)}"
    for child in span.children:
        yield from span_lines(child, origin_ns, depth + 1)


def snapshot(name, directory):
    settings, diagnostics, lines = Settings(), Diagnostics(name), []
    with opened(SAMPLES[name](), directory) as capture:
        records = registry.read(capture, settings, diagnostics)
        for trace in traces(records, Origin(name, "capture", END_NS), settings, diagnostics):
            [root] = received([trace])
            lines += [f"trace {root.trace_id} key={trace.key} start={root.start}"]
            lines += [*span_lines(root, root.start), ""]
    return "\n".join(lines + [f"{fault.severity} {fault.code}\n" for fault in diagnostics])


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_gives_its_snapshot(name, tmp_path):
    path = PROJECT / "tests" / "snapshots" / f"{name.replace(' ', '_')}.txt"
    text = snapshot(name, tmp_path)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text)
    assert f"npu.format={name.split()[0]!r}" in text
    assert text == path.read_text()


def test_every_format_has_a_sample():
    assert sorted(FORMATS) == sorted(registry.FORMATS)
