import json
from dataclasses import dataclass
from itertools import count

import pytest

from tests.support.files import write_tree
from tests.support.processes import invoke
from tests.support.spans import decode


@dataclass
class Converted:
    spans: list
    messages: str

    @property
    def roots(self):
        return [span for span in self.spans if "npu.capture.id" in span.attributes]

    @property
    def inferences(self):
        return [root for root in self.roots if root.tier == "inference"]


@pytest.fixture
def convert(tmp_path):
    """Convert a tree of these files. A dictionary is written as JSON."""
    numbers = count()

    def convert(files, *flags):
        files = {name: json.dumps(c) if isinstance(c, dict) else c for name, c in files.items()}
        tree = write_tree(tmp_path / str(next(numbers)), files)
        done = invoke("convert", tree, "--to", "otlp-proto", "-o", "-", *flags)
        assert done.returncode == 0, done.stderr
        return Converted(decode(done.stdout), done.stderr)

    return convert
