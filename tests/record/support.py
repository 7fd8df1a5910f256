"""What the tests of `record` share."""

import json
from pathlib import Path

from tests.analysis.support import command


def record(*arguments):
    return command("record", *arguments)


def profiles(*arguments):
    done = record("--json", *arguments)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)["profiles"]


def sidecars(directory):
    return [json.loads(path.read_text()) for path in sorted(directory.rglob("*.nputrace.json"))]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
