"""Invented nightly latencies, as series and as captures."""

import json
import math
import os
import random
import runpy
import time

from nputrace._analysis.history.series import Run, Series, SeriesKey
from tests.support import rknn
from tests.support.processes import PROJECT

DAY_NS = 86_400 * 10**9
TEMPLATE = "{board}/{model}/{run}/*"


def series(latencies_ms, board="b0", model="m0", named=True, start_ns=DAY_NS, **members):
    """One run a night. None is a night without one. Other members are lists, by night."""
    runs = [
        Run(
            start_ns + night * DAY_NS,
            round(ms * 1e6),
            f"n{night}" if named else None,
            **{name: values[night] for name, values in members.items()},
        )
        for night, ms in enumerate(latencies_ms)
        if ms
    ]
    return Series(SeriesKey(board, model, "test"), runs)


class NoisyLab:
    """Each board's models share most of their noise, and some of its nights are far slower."""

    def __init__(self, seed, boards=8, models=5, nights=30, sigma=0.02, bad_nights=0.03):
        rng, self.ms = random.Random(seed), {}
        for board in range(boards):
            shared = [
                rng.gauss(0, sigma) + 0.3 * (rng.random() < bad_nights) for _ in range(nights)
            ]
            for model in range(models):
                base_ms = 5 * (model + 1) * rng.uniform(0.8, 1.2)
                own = (x + rng.gauss(0, sigma / 2) for x in shared)
                self.ms[board, model] = [base_ms * math.exp(x) for x in own]

    def step(self, night, size, boards=None, models=None):
        for (board, model), values in self.ms.items():
            if board in (boards or [board]) and model in (models or [model]):
                values[night:] = [ms and ms * (1 + size) for ms in values[night:]]
        return self

    def series(self, nights=None, named=True):
        return [
            series(values[:nights], f"b{board}", f"m{model}", named, DAY_NS + board * 10**12)
            for (board, model), values in self.ms.items()
            if any(values[:nights])
        ]


def inferences(count=4, conv_us=8000, resize_us=2000, resize_on="NPU"):
    layers = [
        ("Conv", "NPU", conv_us, "", "100.0%/0.0%/0.0%", "Conv:/stem/Conv"),
        ("Resize", resize_on, resize_us, "", "100.0%/0.0%/0.0%", "Resize:/up/Resize"),
    ]
    return rknn.table(layers) * count


def write_night(root, name, nights_ago, text=None, **attributes):
    """The last night's run was seven hours ago."""
    (path := root / name).parent.mkdir(parents=True, exist_ok=True)
    if attributes:
        path.with_suffix(".nputrace.json").write_text(json.dumps({"attributes": attributes}))
    path.write_text(text or inferences())
    os.utime(path, (time.time() - 7 * 3600 - nights_ago * 86_400,) * 2)
    return path


def day_name(night):
    """The date of one of 13 nights, as `write_night` dates them."""
    return time.strftime("%Y-%m-%d", time.gmtime(time.time() - 7 * 3600 - (12 - night) * 86_400))


def write_nights(root, texts, board="b0", model="m0", last_nights_ago=0):
    for night, text in enumerate(texts):
        nights_ago = last_nights_ago + len(texts) - 1 - night
        write_night(root, f"{board}/{model}/n{night:02}/run.log", nights_ago, text)
    return root


def write_example_lab(directory):
    """The one that `make run` shows."""
    runpy.run_path(str(PROJECT / "docs" / "lab" / "invent.py"))["write_lab"](directory)
    return directory
