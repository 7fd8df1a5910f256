"""The output that a format's page shows is what its command prints."""

import re

import pytest

from tests.analysis.support import command
from tests.support.processes import PROJECT

SHOWN = [
    example
    for page in sorted((PROJECT / "docs" / "formats").glob("*.md"))
    for example in re.findall(
        r"\$ nputrace summary (docs/examples/\S+)\n(.*?)```", page.read_text(), re.DOTALL
    )
]


@pytest.mark.parametrize(("capture", "shown"), SHOWN, ids=[capture for capture, _ in SHOWN])
def test_a_page_shows_real_output(capture, shown):
    printed = " ".join(command("summary", PROJECT / capture).stdout.split())
    for excerpt in shown.split("…"):
        assert " ".join(excerpt.split()) in printed
