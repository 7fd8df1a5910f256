"""The options of `nputrace record`, and which of them go together."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from nputrace._cli.diff import diff
from nputrace._cli.options import Number, combined, form_of, typed_flags
from nputrace._cli.summary import summary

DEFAULT_DIRECTORY = Path("nputrace-captures")
_FOR_A_MODEL = ("runtime", "device", "options", "threads", "shapes", "inputs", "inferences")
_LIMITS = ("fail_above", "fail_p90_above", "fail_p99_above", "budgets_ms")


class RecordCommand(click.Command):
    """A command that also takes the options of `diff`, which include those of `summary`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params += [param for param in diff.params if isinstance(param, click.Option)]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Note whether a command follows `--`, which click drops."""
        ctx.meta["has_command"] = "--" in args
        return super().parse_args(ctx, args)


def _shapes(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    shapes = {}
    for text in given:
        if not (match := re.fullmatch(r"(.+)=\[?(\d{1,9}(?:[x,]\d{1,9})*)\]?", text)):
            raise click.BadParameter(f"{text!r} is not like input_ids=1x32.")
        shapes[match[1]] = list(map(int, re.split("[x,]", match[2])))
    return shapes


def _options(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    if not all("=" in text for text in given):
        raise click.BadParameter("each must be like KEY=VALUE.")
    return dict(text.split("=", 1) for text in given)


record_options = combined(
    click.option(
        "-o",
        "--output",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help=f"Where the captures go.  [default: {DEFAULT_DIRECTORY}]",
    ),
    click.option("--against", metavar="BASE", help="Compare with this model or command, in turns."),
    click.option(
        "--rounds",
        type=click.IntRange(2, 99),
        default=6,
        metavar="N",
        help="How many pairs of fresh processes a comparison has.  [default: 6]",
    ),
    click.option("--runtime", type=click.Choice(["onnxruntime", "openvino"]), help="For a model."),
    click.option(
        "--device",
        "--provider",
        default="CPU",
        metavar="NAME",
        help="OpenVINO's device, or ONNX Runtime's execution provider.  [default: CPU]",
    ),
    click.option(
        "--device-option",
        "options",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_options,
        help="An option of that device or provider.",
    ),
    click.option(
        "--threads",
        type=click.IntRange(1, 1024),
        default=1,
        metavar="N",
        help="How many threads run a model's ops on the CPU.  [default: 1]",
    ),
    click.option(
        "--shape",
        "shapes",
        metavar="NAME=1x32",
        multiple=True,
        callback=_shapes,
        help="The shape of an input, or the size of a named dimension.",
    ),
    click.option(
        "--inputs",
        type=click.Path(exists=True, dir_okay=False),
        metavar="FILE.npz",
        help="Real inputs, by name. Others are made up.",
    ),
    click.option(
        "--inferences",
        type=click.IntRange(1, 1000),
        metavar="N",
        help="How many each process times without the profiler.  [default: by the model's speed]",
    ),
    click.option("--profiler", metavar="FORMAT", help="Whose profiler a command needs, or none."),
    click.option(
        "--via", metavar="COMMAND", help="Run it elsewhere, as with 'ssh HOST' or 'adb shell'."
    ),
    click.option(
        "--sample",
        type=Number(0, 1),
        default=1,
        metavar="SHARE",
        help="The share of a Python program's calls to profile.  [default: 1]",
    ),
    click.option("--otlp", metavar="URL", help="Send the captures there. Without -o, keep none."),
    click.option("--run", metavar="NAME", help="Which run it is. It becomes npu.run."),
)


def check_flags(flags: dict[str, Any], is_command: bool, is_python: bool) -> None:
    """Refuse wrong flags before anything runs."""
    form_of(flags)
    of_diff = {p.name for p in diff.params} - {p.name for p in summary.params}
    if not flags["against"] and (typed := typed_flags(*of_diff, "rounds")):
        raise click.UsageError(f"{typed[0]} needs --against")
    if is_command and (typed := typed_flags(*_FOR_A_MODEL)):
        raise click.UsageError(f"{typed[0]} is for a model file, and not for a command")
    if not is_command and (typed := typed_flags("profiler", "via")):
        raise click.UsageError(f"{typed[0]} is for a command, and not for a model file")
    if not is_python and typed_flags("sample"):
        raise click.UsageError("--sample is for a Python program on this machine")
    if flags["fail_on_inconclusive"] and not typed_flags(*_LIMITS):
        raise click.UsageError("--fail-on-inconclusive needs a limit, such as --fail-above 5")


def words_of(flags: dict[str, Any], name: str) -> list[str]:
    """Split a flag's value as a shell would."""
    with suppress(ValueError):
        if (words := shlex.split(flags[name] or "")) or flags[name] is None:
            return words
    raise click.BadParameter("it is empty, or a quote is not closed.", param_hint=f"'--{name}'")
