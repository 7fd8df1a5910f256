"""`make bench`: print the tables of docs/reference/performance.md.

Without arguments it prints the quick ones. Name others, or `all`: python -m tests.benchmarks memory
"""

import os
import platform
import re
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import conversion, daemon, graph

QUICK = (conversion.formats, conversion.jobs, conversion.start, daemon.latency)
SLOW = (conversion.tools, conversion.models, conversion.memory, conversion.scaling, graph.graph)
SLOW += (daemon.files, daemon.append, daemon.idle)


def main(names):
    tables = {table.__name__: table for table in (*QUICK, *SLOW)}
    if unknown := set(names) - {"all", *tables}:
        sys.exit(f"there is no table {unknown.pop()!r}; choose from all, {', '.join(tables)}")
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = processor[1] if processor else platform.machine()
    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores of {processor}, Python {platform.python_version()}")
    for table in tables.values() if "all" in names else [tables[n] for n in names] or QUICK:
        with tempfile.TemporaryDirectory(prefix="nputrace-bench-") as directory:
            headings = next(rows := table(Path(directory)))
            print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")
            for cells in rows:
                print(f"| {' | '.join(cells)} |", flush=True)


main(sys.argv[1:])
