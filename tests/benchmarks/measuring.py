"""Run processes, and a collector that only acknowledges."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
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
    peak_mib: float
    said: str


def run(*command):
    return _costs([command], _pause)[0]


def side_by_side(*commands, meanwhile=None):
    """On one core, so that a shared machine's changing speed hits all alike, `meanwhile` too."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        return _costs(commands, meanwhile or _pause)
    finally:
        os.sched_setaffinity(0, cores)


def _pause():
    time.sleep(0.005)


def _costs(commands, meanwhile):
    """A peak is the process's own: `ru_maxrss` would start from this one's."""
    options = {"cwd": PROJECT, "env": ENVIRONMENT, "stdout": subprocess.DEVNULL}
    logs = [tempfile.TemporaryFile("w+") for _ in commands]  # noqa: SIM115
    processes = {
        subprocess.Popen(list(map(str, command)), stderr=log, **options): log
        for command, log in zip(commands, logs, strict=True)
    }
    peaks_mib, costs = dict.fromkeys(processes, 0.0), {}
    while running := [process for process in processes if process not in costs]:
        meanwhile()
        for process in running:
            peaks_mib[process] = max(peaks_mib[process], memory_mib(process.pid, "VmHWM"))
            ended, status, usage = os.wait4(process.pid, os.WNOHANG)
            if ended:
                process.returncode = os.waitstatus_to_exitcode(status)
                with processes[process] as log:
                    log.seek(0)
                    said = log.read()
                if process.returncode:
                    sys.exit(said)
                costs[process] = Cost(usage.ru_utime + usage.ru_stime, peaks_mib[process], said)
    return [costs[process] for process in processes]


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

        def handle(self):
            with suppress(ConnectionError):  # a daemon that is stopped drops its connections
                super().handle()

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
