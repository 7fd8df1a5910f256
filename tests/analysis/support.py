"""Build traces and profiles by hand, and run the commands in this process."""

import json
from dataclasses import replace

from click.testing import CliRunner

from nputrace._analysis.runs.collector import Collector
from nputrace._analysis.runs.grouping import RunPool
from nputrace._analysis.runs.summary import summarise
from nputrace._cli import main
from nputrace._formats.registry import hints_for
from nputrace._model.records import Record
from tests.support import xcore
from tests.support.files import write_tree
from tests.support.trees import inference, span, traces_of


def op(name, duration, start=None, *children, timing=None, **facts):
    """Facts such as `type` and `fallback` become `npu.op.*`."""
    made = span(duration, start, *children, name=name, **({"timing": timing} if timing else {}))
    facts = {"type": name, **facts}
    constant = tuple((f"npu.op.{key}", value) for key, value in facts.items() if value is not None)
    made.op = replace(made.op, attributes=constant)
    return made


def run_of(*ops):
    """An inference that is its ops, end to end."""
    return inference(None, None, *ops)


def traces(*roots, format="test", **settings):
    records = [
        root if isinstance(root, Record) else Record(root, str(n), index=n)
        for n, root in enumerate(roots)
    ]
    return [
        replace(trace, format=format, hints=hints_for(format))
        for trace in traces_of(*records, **settings)
    ]


def profiles(*roots, **options):
    collector, pool = Collector("capture"), RunPool()
    for trace in traces(*roots, **options):
        collector.add(trace)
    pool.add(collector.runs())
    return pool.runs()


def profile(*roots, **options):
    [only] = profiles(*roots, **options)
    return only


def summary(*roots, **options):
    return summarise(profile(*roots, **options))


def xcore_log(*inferences):
    """Each inference is a list of operators and their ticks."""
    return "".join(xcore.block([(n, *node) for n, node in enumerate(one)]) for one in inferences)


def command(*arguments, columns=100, **options):
    arguments = list(map(str, arguments))
    environment = {"COLUMNS": str(columns), "FORCE_COLOR": None, "TTY_COMPATIBLE": None}
    return CliRunner().invoke(main, arguments, env=environment, catch_exceptions=False, **options)


def summaries(*arguments):
    return json.loads(command("summary", "--json", *arguments).stdout)["profiles"]


def comparisons(*arguments):
    return json.loads(command("diff", "--json", *arguments).stdout)["comparisons"]


def summary_of(directory, files, *flags):
    [only] = summaries(write_tree(directory, files), *flags)
    return only


def picked(rows, *members):
    return [tuple(row[member] for member in members) for row in rows]
