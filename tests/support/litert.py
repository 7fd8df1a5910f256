"""Print op profiles as benchmark_model does. All times are invented, and in milliseconds."""

#: Type, time of one call, calls and name.
ROWS = [
    ("QUANTIZE", 0.04, 1, "[tfl.quantize]:0"),
    ("Vx Delegate", 3.5, 1, "[boxes, scores]:41"),
    ("NON_MAX_SUPPRESSION_V4", 0.25, 2, "[kept]:40"),
]
SETUP = [("ModifyGraphWithDelegate", 9, 1, "ModifyGraphWithDelegate/0")]
REGULAR = "Operator-wise Profiling Info for Regular Benchmark Runs:\n"


def banner(title):
    return f"{'=' * 30} {title} {'=' * 30}\n"


def table(rows, csv=False, start=False):
    headings = ["node type", *["start"] * start, "first", "avg ms", "%", "cdf%", "mem KB"]
    headings += ["times called", "Name"]
    lines = [headings if csv else [f"[{heading}]" for heading in headings]]
    for kind, average, calls, name in rows:
        figures = [*["0.000"] * start, f"{average * 2:.3f}", f"{average:.3f}", "12.500%", "50.000%"]
        lines.append(
            [kind, *figures, "0.000", str(calls), name.replace(",", "\t") if csv else name]
        )
    if csv:
        return "".join(", ".join(line) + "\n" for line in lines)
    return "".join("\t" + "\t".join(f"{c:>9}" for c in line) + "\n" for line in lines)


def block(rows=ROWS, mean_us=None, prefix="", runs=50, **layout):
    mean_us = mean_us or round(sum(row[1] * (row[2] or 1) for row in rows) * 1000)
    spread = (
        f"first=9 curr=8 min=7 max=99999 avg={mean_us} std=3" if runs > 1 else f"curr={mean_us}"
    )
    return (
        f"{banner('Run Order')}{table(rows, **layout)}\n"
        f"{banner('Top by Computation Time')}{table(rows[:1], **layout)}\n"
        f"Number of nodes executed: {len(rows)}\n{banner('Summary by node type')}\n"
        f"{prefix}Timings (microseconds): count={runs} {spread}\n"
        f"Memory (bytes): count=0\n{len(rows)} nodes observed\n\n"
    )


def log(rows=ROWS, mean_us=4100, **layout):
    return (
        "STARTING!\nGraph: [models/detector.tflite]\nProfiling Info for Benchmark Initialization:\n"
        f"{block(SETUP, runs=1, **layout)}{REGULAR}{block(rows, mean_us, **layout)}"
    )


def latency(mean_us=5500):
    """What benchmark_model prints before any op profile."""
    return (
        "count=90 first=5600 curr=5500 min=5480 max=5600 avg=5510 std=9\n"
        f"count=180 first=5510 curr=5495 min=5470 max=5960 avg={mean_us} std=7\n"
        "Inference timings in us: Init: 31000, First inference: 5600, Warmup (avg): 5510, "
        f"Inference (avg): {mean_us}\n"
    )


def whole_table(rows=ROWS, csv=False, keep=slice(None)):
    """With true percentages. `keep` leaves out rows after those were worked out."""
    total, so_far = sum(row[1] * row[2] for row in rows), 0
    header, *lines = table(rows, csv).splitlines(keepends=True)
    for n, (_, average, calls, _) in enumerate(rows):
        so_far += (share := 100 * average * calls / total)
        lines[n] = lines[n].replace("50.000%", f"{so_far:.3f}%").replace("12.500%", f"{share:.3f}%")
    return header + "".join(lines[keep])
