"""Each sample's spans, keys and ids, as text in tests/snapshots.

After a deliberate change, run this with UPDATE_SNAPSHOTS=1 and review the difference.
"""

import hashlib
import os
import re

import pytest

from nputrace._config import Settings
from nputrace._formats import registry
from nputrace._model.diagnostics import Diagnostics
from nputrace._timeline.traces import Origin, traces
from nputrace._version import __version__
from tests.support.processes import PROJECT
from tests.support.samples import FORMATS, SAMPLES, opened
from tests.support.trees import END_NS, received

SNAPSHOTS = PROJECT / "tests" / "snapshots"
#: The digest of all the snapshots in each released version. Add a line with each release.
RELEASED = {"0.1.0": "f4c1df82492eda1f"}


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
    path = SNAPSHOTS / f"{name.replace(' ', '_')}.txt"
    text = snapshot(name, tmp_path)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text)
    assert f"npu.format={name.split()[0]!r}" in text
    assert text == path.read_text()


def test_every_format_has_a_sample():
    assert sorted(FORMATS) == sorted(registry.FORMATS)


def test_spans_that_differ_from_a_releases_need_a_new_version():
    """The daemon tells a newer reader from new input by the version alone."""
    content = b"".join(path.read_bytes() for path in sorted(SNAPSHOTS.glob("*.txt")))
    digest = hashlib.sha256(content).hexdigest()[:16]
    assert RELEASED.get(__version__, digest) == digest, "raise nputrace's __version__"


def test_the_changelog_and_the_manifests_have_this_version():
    headings = re.findall(r"^## (.+)", (PROJECT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert headings[0] == __version__
    assert set(headings[1:]) <= RELEASED.keys()
    for path in [*PROJECT.glob("deploy/kubernetes/*"), PROJECT / "deploy/container/Dockerfile"]:
        assert set(re.findall(r"nputrace:(\d+\.\S+)", path.read_text())) <= {__version__}
