"""Run processes, and a collector that only acknowledges."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.support.processes import PROJECT

ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not (name.startswith("OTEL_") or name.lower().endswith("_proxy"))
}


NPUTRACE = Path(sys.executable).with_name("nputrace")


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mib: float


def run(*command):
    """The peak is the process's own: `ru_maxrss` would start from this one's."""
    began, peak_mib = time.perf_counter(), 0.0
    process = subprocess.Popen(
        list(map(str, command)),
        cwd=PROJECT,
        env=ENVIRONMENT,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak_mib = max(peak_mib, memory_mib(process.pid, "VmHWM"))
        time.sleep(0.005)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    assert process.returncode == 0, command
    return Cost(ended[2].ru_utime + ended[2].ru_stime, time.perf_counter() - began, peak_mib)


def medians(rounds):
    """Not the least: on a shared machine a short run may find a lull that a long one cannot."""
    return [median(costs) for costs in zip(*rounds, strict=True)]


def memory_mib(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(field)), 0.0)


def with_children(pid):
    return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


def cpu_s(pid):
    """Of a running process, its children, and those of them that have ended."""
    fields = (Path(f"/proc/{one}/stat").read_text().split()[13:17] for one in with_children(pid))
    return sum(int(ticks) for one in fields for ticks in one) / os.sysconf("SC_CLK_TCK")


@contextmanager
def collector(delay_s=0.0):
    """Gives its URL, and the times at which requests came."""
    arrivals = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            arrivals.append(time.perf_counter())
            time.sleep(delay_s)
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    class Server(ThreadingHTTPServer):
        request_queue_size = 128  # with the default of 5, a sixth connection waits a second

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", arrivals
        finally:
            server.shutdown()
