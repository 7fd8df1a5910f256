"""`make bench`: print the tables of docs/reference/performance.md.

Without arguments it prints the quick ones. Name others, or `all`: python -m tests.benchmarks memory
An argument that is a path is measured as a capture of your own.
"""

import os
import platform
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks import conversion, daemon, graph

QUICK = (conversion.formats, conversion.jobs, conversion.start, daemon.latency)
SLOW = (conversion.tools, conversion.models, conversion.memory, conversion.scaling, graph.graph)
SLOW += (daemon.files, daemon.append, daemon.idle)


def main(names):
    tables = {table.__name__: table for table in (*QUICK, *SLOW)}
    paths = [Path(name) for name in names if name not in ("all", *tables)]
    for path in paths:
        if not path.exists():
            sys.exit(f"{path} is neither a capture nor one of all, {', '.join(tables)}")
    chosen = [table for name, table in tables.items() if name in names or "all" in names]
    if paths:
        chosen.append(partial(conversion.given, paths))
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = processor[1] if processor else platform.machine()
    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores of {processor}, Python {platform.python_version()}")
    for table in chosen or QUICK:
        with tempfile.TemporaryDirectory(prefix="nputrace-bench-") as directory:
            headings = next(rows := table(Path(directory)))
            print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")
            for cells in rows:
                print(f"| {' | '.join(cells)} |", flush=True)


main(sys.argv[1:])
