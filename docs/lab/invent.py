"""Write an invented lab's nightly captures, as RKNN prints them. No figure here was measured.

It has one of each thing that `nputrace history` looks for: a driver that slows one op on every
board, an op that falls back to the CPU on one, a model that got faster, a jump in last night's
run, and a board that has gone silent.
"""

import argparse
import json
import os
import random
import time
from pathlib import Path

NIGHTS, INFERENCES = 21, 6
#: How slow each board is, and how long each model takes, in microseconds.
BOARDS = {"rk3588-a": 1.0, "rk3588-b": 1.02, "rk3588-c": 0.99, "rk3576-a": 1.4, "rk3568-a": 3.1}
MODELS = {"detector": 24_000, "segmenter": 41_000, "pose": 9_500, "wake-word": 420}
#: Each op's type, name and share of the time.
OPS = [
    ("ConvRelu", "/stem/Conv", 14),
    ("ConvRelu", "/stage1/Conv", 22),
    ("ConvRelu", "/stage2/Conv", 26),
    ("Add", "/stage2/Add", 3),
    ("Resize", "/neck/Resize", 5),
    ("Concat", "/neck/Concat", 4),
    ("Conv", "/head/Conv", 20),
    ("Sigmoid", "/head/Sigmoid", 6),
]
_HEADER = (
    *("ID", "OpType", "DataType", "Target", "InputShape", "OutputShape", "Cycles(DDR/NPU/Total)"),
    *("Time(us)", "MacUsage(%)", "WorkLoad(0/1/2)", "RW(KB)", "FullName"),
)


def altered(board: str, model: str, op: str, nights_ago: int) -> tuple[str, float]:
    """Return an op's device, and its duration as a multiple of that on the first night."""
    if (board, model, op) == ("rk3588-b", "segmenter", "/neck/Resize") and nights_ago < 5:
        return "CPU", 8.5
    if (model, op) == ("detector", "/stage2/Conv") and nights_ago < 8:
        return "NPU", 1.45
    if (model, op) == ("pose", "/head/Conv") and nights_ago < 1:
        return "NPU", 1.9
    return "NPU", 0.84 if model == "wake-word" and nights_ago < 11 else 1.0


def table(ops: list[tuple[str, str, str, int]]) -> str:
    """Print one inference, from the type, name, device and microseconds of each op."""
    rows = [_HEADER]
    for number, (kind, name, device, time_us) in enumerate(ops, 1):
        shape, load = "(1,64,80,80)", "100.0%/0.0%/0.0%" if device == "NPU" else "0.0%/0.0%/0.0%"
        start = number, kind, "INT8", device, shape, shape
        rows.append((*start, "0/0/0", time_us, "", load, 96, f"{kind}:{name}"))
    widths = [max(len(str(cell)) for cell in column) + 2 for column in zip(*rows, strict=True)]
    header, *lines = ("".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)
    rule, total_us = "-" * sum(widths), sum(op[-1] for op in ops)
    total = f"Total Operator Elapsed Per Frame Time(us): {total_us}"
    return "\n".join(
        [rule, "Network Layer Information Table", rule, header, rule, *lines, rule, total, ""]
    )


def write_run(directory: Path, board: str, model: str, nights_ago: int, at: float) -> None:
    rng = random.Random(f"{board}/{model}/{nights_ago}")
    # A warm room slows all of a board's models alike.
    tonight = random.Random(f"{board}/{nights_ago}").gauss(1, 0.008) * rng.gauss(1, 0.005)
    percent_us, tables = MODELS[model] * BOARDS[board] * tonight / 100, []
    for number in range(INFERENCES):
        ops, speed = [], 1.7 if number == 0 else rng.gauss(1, 0.012)
        for kind, name, share in OPS:
            device, factor = altered(board, model, name, nights_ago)
            time_us = share * percent_us * factor * speed * rng.gauss(1, 0.01)
            ops.append((kind, name, device, round(time_us)))
        tables.append(table(ops))
    run = time.strftime("%Y-%m-%d", time.gmtime(at))
    attributes = {"driver": "0.9.8" if nights_ago < 8 else "0.9.6"}
    attributes["temperature_c"] = round(rng.gauss(55, 3), 1)
    log = directory / board / model / f"{run}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    sidecar = {"board": board, "model": model, "run": run, "attributes": attributes}
    log.with_suffix(".nputrace.json").write_text(json.dumps(sidecar))
    log.write_text("".join(tables))
    os.utime(log, (at, at))


def write_lab(directory: Path) -> None:
    last_night = time.time() - 7 * 3600
    for nights_ago in range(NIGHTS):
        for board in BOARDS:
            if board != "rk3568-a" or nights_ago >= 2:
                for turn, model in enumerate(MODELS):
                    at = last_night - nights_ago * 86_400 + turn
                    write_run(directory, board, model, nights_ago, at)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    write_lab(parser.parse_args().directory)
