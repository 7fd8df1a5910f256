"""What a lab's history costs: its size, a night's detection, its pages, and the daemon's CPU.

usage: python -m tests.benchmarks.history [SCALE]

At scale 1 it is 40 boards by 20 models of 300 ops, for 365 nights. A smaller scale has fewer
boards. Every capture goes through the real store, but the runs of one model share their op detail,
and that of old runs which thinning would drop is never written.
"""

import copy
import logging
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import urllib3

from nputrace._analysis.history.figures import Figures
from nputrace._analysis.history.series import SeriesKey
from nputrace._analysis.runs.collector import Collector
from nputrace._config import Settings
from nputrace._config.roots import Root
from nputrace._daemon.history import Historian
from nputrace._daemon.worker import capture_read
from nputrace._pipeline.reading import Reading
from nputrace._state.history import DETAIL_BYTES, History
from nputrace._state.history_updates import Update
from tests.support import rknn
from tests.support.history import DAY_NS, TEMPLATE, NoisyLab, write_night
from tests.support.lab import Lab
from tests.web.support import served

BOARDS, MODELS, OPS, NIGHTS, INFERENCES = 40, 20, 300, 365, 30
_DETAILED_NIGHTS, _CPU_CAPTURES = 30, 200
_KINDS = "Conv", "ConvRelu", "Add", "Mul", "Concat", "Resize", "Reshape", "Sigmoid"


def log_of(model, seed=0):
    shape, noise = random.Random(model), random.Random(seed)
    ops = [(shape.choice(_KINDS), shape.lognormvariate(4, 1)) for _ in range(OPS)]
    return "".join(
        rknn.table(
            [
                (kind, "NPU", round(us * noise.gauss(1, 0.02)), "", "100.0%/0.0%/0.0%", name)
                for n, (kind, us) in enumerate(ops)
                for name in [f"{kind}:/model.{n // 24}/m.{n // 6 % 4}/cv{n % 6}/{kind}"]
            ]
        )
        for _ in range(INFERENCES)
    )


def figures_of(model, directory):
    (path := directory / "run.log").write_text(log_of(model))
    reading, collector = Reading((str(path),), Settings(model=f"m{model}"), print), Collector("log")
    for found in reading.inputs:
        for trace in reading.traces(found):
            collector.add(trace)
    runs = collector.runs()
    return lambda board: Figures([_on(run, board) for run in runs], "log", is_final=True)


def _on(run, board):
    (run := run.copy()).board = board
    return run


def store_night(state, night, latencies, figures):
    at_ns = time.time_ns() - (NIGHTS - 1 - night) * DAY_NS - DAY_NS // 4
    name = time.strftime("%Y-%m-%d", time.gmtime(at_ns / 1e9))
    is_kept = night >= NIGHTS - _DETAILED_NIGHTS or night == 0 or at_ns // DAY_NS % 30 == 0
    with state.transaction():
        for (board, model), latencies_ms in latencies.items():
            base, key = figures[board, model], SeriesKey(f"b{board}", f"m{model}", "rknn")
            typical_ns = round(latencies_ms[night] * 1e6)
            run = base.samples[key][0]._replace(at_ns=at_ns, typical_ns=typical_ns, name=name)
            body = base.body if is_kept else b""
            dated = copy.copy(base)
            dated.body, dated.samples, dated.at_ns = body, {key: [run]}, at_ns
            stream, title = random.randbytes(8).hex(), f"b{board}/m{model}/{name}/run.log"
            update = Update(stream, stream, title, dated, service=key.model)
            state.history.store(title, update, [], at_ns / 1e9)
        state.history.refresh()
        if night >= NIGHTS - _DETAILED_NIGHTS and night % 3 == 0:
            state.history.thin((), _budget(len(latencies)))


def _budget(series):
    return DETAIL_BYTES * series // (BOARDS * MODELS)


def measure_a_year(lab, boards, scratch):
    noisy = NoisyLab(0, boards, MODELS, NIGHTS).step(NIGHTS - 10, 0.1, models=[1])
    noisy.step(NIGHTS - 6, 0.3, boards=[0]).step(NIGHTS - 1, 0.2, models=[2])
    makers = [figures_of(model, scratch) for model in range(MODELS)]
    figures = {(board, model): makers[model](f"b{board}") for board, model in noisy.ms}
    for night in range(NIGHTS):
        store_night(lab.state, night, noisy.ms, figures)
    began = time.perf_counter()
    Historian(lab.state, 400 * 86_400, []).finish(time.time())
    changes = lab.state.history.assessment().changes
    yield f"A night's detection ({len(changes)} changes)", f"{time.perf_counter() - began:.2f} s"
    lab.state._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    yield "The state", f"{lab.state.path.stat().st_size / 1e6:.0f} MB"
    paths = "/", f"/change?id={changes[0].id}", "/series?board=b0&model=m1&format=rknn"
    with served(lab) as url:
        for path in (
            *paths,
            "/captures",
            "/captures?q=nothing",
            f"/capture?n={len(figures) * NIGHTS}",
        ):
            times_s = []
            for _ in range(3):
                began = time.perf_counter()
                assert urllib3.request("GET", url + path).status == 200
                times_s.append(time.perf_counter() - began)
            yield f"Page {path}", f"{statistics.median(times_s):.3f} s"


def measure_cpu(lab, captures):
    """The daemon and its worker run in this process, and each part of the history is timed."""
    logs = [log_of(model) for model in range(4)]
    for n in range(captures):
        write_night(
            lab.inbox, f"b{n // 4 % 5}/m{n % 4}/n{n // 20}/run.log", 20 - n // 20, logs[n % 4]
        )
    spent_s = Counter()

    def timed(owner, name):
        function = getattr(owner, name)

        def wrapper(*arguments, **keywords):
            began = time.thread_time()
            result = function(*arguments, **keywords)
            spent_s[name] += time.thread_time() - began
            return result

        return patch.object(owner, name, wrapper)

    lab.restart(lab.destinations[:1], Root(lab.inbox, Settings(path_templates=(TEMPLATE,))))
    with timed(capture_read, "history_update"), timed(History, "store"), timed(Historian, "step"):
        began = time.thread_time()
        while len(lab.state.history.captures(limit=captures)) < captures:
            lab.pass_time(10, tick=10)
        lab.pass_time(200, tick=100)
        rest_s = time.thread_time() - began - spent_s.total()
    parts = ", ".join(f"{name} {seconds / rest_s:.1%}" for name, seconds in spent_s.items())
    yield f"Extra CPU over {captures} captures", f"{spent_s.total() / rest_s:.1%} ({parts})"


def main(scale=1.0):
    logging.disable()
    boards = max(round(BOARDS * scale), 1)
    print(f"{boards * MODELS} series of {OPS} ops for {NIGHTS} nights")
    with tempfile.TemporaryDirectory() as directory:
        year, cpu = (Path(directory, name) for name in ("year", "cpu"))
        for home, measure in (
            (year, lambda lab: measure_a_year(lab, boards, year)),
            (cpu, lambda lab: measure_cpu(lab, max(round(_CPU_CAPTURES * scale), 20))),
        ):
            home.mkdir()
            with closing(Lab(home, "http://127.0.0.1:1")) as lab:  # nothing is sent to it
                for name, figure in measure(lab):
                    print(f"{name:<48}{figure}")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
