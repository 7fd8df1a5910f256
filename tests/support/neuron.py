"""Write Neuron reports. Times are given in microseconds, and all of them are invented."""

from collections import defaultdict

START_US = 1_790_000_000_000_000
RULE = "-" * 100


def ms(us):
    return f"{us / 1000:.3f}"


def _title(text):
    return [RULE, text.center(100), RULE]


def summary(title, rows, inferences, total=True):
    """The manual's dialect. A row is (description, time, calls), with 0 calls for a one-off."""
    lines = _title(f"{title} - Summary")
    whole = sum(time for _, time, _ in rows)
    if total:
        lines.append(f"Total Execution Time: {whole / 1000} ms over {inferences} times inference.")
    lines.append("====Time===, ==Ratio==, =ExeTimes=, =Time/Inf.=, ===Description===")
    for description, time, calls in rows:
        mean = ms(time / inferences) if calls else "-----------"
        lines.append(f"{ms(time):>11}, {time / whole:9.1%}, {calls or 1}, {mean}, {description}")
    if total:
        mean = ms(sum(time for _, time, calls in rows if calls) / inferences)
        lines.append(f"{ms(whole):>11}, 100.0%, {inferences}, {mean}, Total")
    return "\n".join(lines) + "\n"


def breakdown(title, inferences, steps):
    """The manual's dialect. A step's rows are (time, graph, index), or "..." for an elision."""
    lines = _title(f"{title} - Breakdown")
    for description, rows in steps.items():
        lines.append(f"  {description}: avg Time/inf.: 0.5 ms over {inferences} times inference.")
        lines.append("====Time===, ==GraphIdx==, ==ExeIdx==, ===Description===")
        for row in rows:
            if row == "...":
                lines.append("... , ..., ..., ...")
            else:
                graph = "---" if row[1] is None else f"#{row[1]}"
                lines.append(f"{ms(row[0]):>11}, {graph:>12}, {f'#{row[2]}':>10}, {description}")
        lines.append(RULE[:94])
    return "\n".join(lines) + "\n"


def timed_table(title, inferences, steps):
    """Neuron 7's dialect: a summary and its history. A step's calls are (timestamp, time)."""
    sums = {description: sum(time for _, time in calls) for description, calls in steps.items()}
    whole = sum(sums.values())
    lines = [*_title(f"{title} - Summary")]
    lines.append(" ===Time===, ==Ratio==, =ExeTimes=, =Time/Inf.=, ===Description===")
    for description, time in sums.items():
        ratio = f"{time / whole:10.1%}" if whole else "-nan     %"
        count, mean = len(steps[description]), ms(time / inferences)
        lines.append(f"{ms(time):>11},{ratio},{count:>11},{mean:>12}, {description}")
    if "MultiCore" not in title:
        lines.append(f"{ms(whole):>11},    100.0%,        ---,{ms(whole / inferences):>12}, Total")
    lines += _title(f"{title} - History List")
    for description, calls in steps.items():
        mean = sums[description] / len(calls) / 1000
        lines.append(f"    {description}: average {mean:.6f} ms over {len(calls)} times execution.")
        lines.append("     ==CPUTimestamp==, =ExeOrder=, ===Time===, ===Description===")
        for order, (stamp, time) in enumerate(calls):
            lines.append(f"{stamp:>21},{f'#{order}':>11},{ms(time):>11}, {description}")
        lines.append("   " + RULE[:94])
    return "\n".join(lines) + "\n\n"


INITIAL_STATUS = "\n".join(
    [
        *_title("Runtime Initial Status - Summary"),
        " ====Time===, ==Ratio==, =ExeTimes=, ===Description===",
        "      0.300,     25.0%,          1, Extract Compiled Network",
        "      0.900,     75.0%,          1, Read Compiled Network",
        "      1.200,    100.0%,        ---, Total\n\n",
    ]
)
LEVEL_1 = "Runtime Status (LEVEL 1)"
LEVEL_2 = "Detail of 'Inference' (LEVEL 2)"
LEVEL_3 = "Detail of 'Execute': Driver Turnaround Time (LEVEL 3)"
LEVEL_4 = "Detail of 'Driver Turnaround Time': IP Time (LEVEL 4)"


def report(lengths=(2000, 1600), start=START_US):
    """A whole Neuron 7 report of a model on two cores, with inferences of these lengths."""
    tables = defaultdict(lambda: defaultdict(list))
    for length in lengths:
        end = start + length
        drivers = [length * 7 // 10, length * 5 // 10]
        cores = {"Driver Turnaround Time": drivers, "IP Time": [time - 150 for time in drivers]}
        tables[LEVEL_1]["Set Inference Input"].append((start - 40, 20))
        tables[LEVEL_1]["Set Inference Output"].append((start - 15, 10))
        tables[LEVEL_1]["Inference"].append((start, length))
        tables[LEVEL_2]["Bind - APUSys Device"].append((start + 10, 20))
        tables[LEVEL_2]["Transit Execute"].append((start + 40, 120))
        tables[LEVEL_2]["Input Preprocess - APUSys Device"].append((start + 60, 80))
        tables[LEVEL_2]["Execute - APUSys Device"].append((start + 170, length - 300))
        tables[LEVEL_2]["Output Postprocess - APUSys Device"].append((end - 70, 60))
        for measure, times in cores.items():
            for core, time in enumerate(times):
                rows = tables[f"MDLA_5_0 MultiCore Overview ({measure})"]
                rows[f"MDLA_5_0 core{core} - subgraph#1"].append((end - 110 + core, time))
        tables[LEVEL_3]["MDLA_5_0 - subgraph#1"].append((end - 100, drivers[0]))
        tables[LEVEL_4]["MDLA_5_0 - subgraph#1"].append((end - 99, drivers[0] - 150))
        start = end + 200
    return INITIAL_STATUS + "".join(
        timed_table(title, len(lengths), steps) for title, steps in tables.items()
    )


def untimed_report(lengths=(2000, 1600)):
    """A level 1 report in the manual's dialect, which has no timestamps."""
    count = len(lengths)
    rows = [(length, None, index) for index, length in enumerate(lengths)]
    return summary(LEVEL_1, [("Inference", sum(lengths), count)], count) + breakdown(
        LEVEL_1, count, {"Inference": rows}
    )


def prefixed(text, prefix):
    return "".join(prefix + line for line in text.splitlines(keepends=True))
