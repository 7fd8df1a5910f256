"""`nputrace record`"""

import re
import shlex
import signal
import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from nputrace._cli.analysis import check_form
from nputrace._cli.diff import diff
from nputrace._cli.options import configuration_errors, settings_from
from nputrace._cli.summary import summary
from nputrace._model.diagnostics import printable

if TYPE_CHECKING:
    from nputrace._record.directory import Recording
    from nputrace.formats import Recipe

_DEFAULT_DIRECTORY = Path("nputrace-captures")
_FOR_A_MODEL = ("runtime", "device", "options", "threads", "shapes", "inputs", "inferences")
_FOR_A_COMMAND = ("profiler", "via")


class _RecordCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Note whether a command follows `--`, which click drops."""
        ctx.meta["is_command"] = "--" in args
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


@click.command(cls=_RecordCommand, short_help="Run a model or a command under its profiler.")
@click.argument("words", metavar="MODEL | -- COMMAND...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help=f"Where the captures go.  [default: {_DEFAULT_DIRECTORY}]",
)
@click.option("--against", metavar="BASE", help="Compare with this model or command, in turns.")
@click.option(
    "--rounds",
    type=click.IntRange(2, 99),
    default=6,
    metavar="N",
    help="How many pairs of fresh processes a comparison has.  [default: 6]",
)
@click.option("--runtime", type=click.Choice(["onnxruntime", "openvino"]), help="For a model.")
@click.option(
    "--device",
    "--provider",
    default="CPU",
    metavar="NAME",
    help="OpenVINO's device, or ONNX Runtime's execution provider.  [default: CPU]",
)
@click.option(
    "--device-option",
    "options",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_options,
    help="An option of that device or provider.",
)
@click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    default=1,
    metavar="N",
    help="How many threads run a model's ops on the CPU.  [default: 1]",
)
@click.option(
    "--shape",
    "shapes",
    metavar="NAME=1x32",
    multiple=True,
    callback=_shapes,
    help="The shape of an input, or the size of a named dimension.",
)
@click.option(
    "--inputs",
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE.npz",
    help="Real inputs, by name. Others are made up.",
)
@click.option(
    "--inferences",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="How many each process times without the profiler.  [default: by the model's speed]",
)
@click.option("--profiler", metavar="FORMAT", help="Whose profiler a command needs, or none.")
@click.option(
    "--via", metavar="COMMAND", help="Run it elsewhere, as with 'ssh HOST' or 'adb shell'."
)
@click.option("--run", metavar="NAME", help="Which run it is. It becomes npu.run.")
@click.pass_context
def record(ctx: click.Context, /, **flags: Any) -> None:
    """Profile a model file or a command, keep the captures, and print their summary.

    With --against, print the comparison instead. The flags of summary and diff apply.
    """
    from nputrace._record.directory import SIDES, RecordError, Recording

    is_command = ctx.meta["is_command"] or len(flags["words"]) > 1 or any(_given(_FOR_A_COMMAND))
    _check(flags, is_command)
    directory = flags["output"] or _DEFAULT_DIRECTORY
    recording = Recording(directory, {name: flags[name] for name in ("model", "board", "run")})
    paths = [recording.path(side) for side in (SIDES if flags["against"] else [""])]
    status, recipe = 0, None
    terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if is_command:
            recipe = _recipe(flags)
            status = _record_commands(recording, recipe, flags)
        else:
            _record_models(recording, flags)
    except RecordError as error:
        _say(f"error: {error}")
        raise SystemExit(error.status) from None
    except OSError as error:
        _say(f"{directory}: error: cannot be written: {error.strerror}; give -o another directory")
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        _say("interrupted" + f"; the finished rounds are in {directory}" * paths[-1].exists())
        raise SystemExit(128 + signal.SIGINT) from None
    finally:
        signal.signal(signal.SIGTERM, terminate)
    if status and flags["against"]:
        _say(f"error: a run ended with status {status}; the captures so far are in {directory}")
        raise SystemExit(status)
    answer = _answer(paths, flags)
    if answer == 1 and recipe and recipe.needs and not status:
        _say(recipe.needs)
    raise SystemExit(status or answer)


for _param in (*summary.params, *diff.params):
    if isinstance(_param, click.Option) and _param.name not in {p.name for p in record.params}:
        record.params.append(_param)


def _given(names: Iterable[str | None]) -> list[str]:
    """Return the flags, of these parameters, that the user typed."""
    ctx = click.get_current_context()
    typed = {n for n in names if n and ctx.get_parameter_source(n) is ParameterSource.COMMANDLINE}
    return [param.opts[0] for param in record.params if param.name in typed]


def _check(flags: dict[str, Any], is_command: bool) -> None:
    """Refuse wrong flags before anything runs."""
    check_form(flags["as_json"], flags["markdown"], flags["html"])
    with configuration_errors():
        settings_from(format=flags["format"], path_templates=flags["path_templates"])
    of_diff = {p.name for p in diff.params} - {p.name for p in summary.params}
    if not flags["against"] and (typed := _given([*of_diff, "rounds"])):
        raise click.UsageError(f"{typed[0]} needs --against")
    if is_command and (typed := _given(_FOR_A_MODEL)):
        raise click.UsageError(f"{typed[0]} is for a model file, and not for a command")
    limits = _given(["fail_above", "fail_p90_above", "fail_p99_above", "budgets_ms"])
    if flags["fail_on_inconclusive"] and not limits:
        raise click.UsageError("--fail-on-inconclusive needs a limit, such as --fail-above 5")


def _record_models(recording: "Recording", flags: dict[str, Any]) -> None:
    from nputrace._record.model_job import ModelJob
    from nputrace._record.models import choose_runtime, record_models

    models = [*filter(None, [flags["against"]]), *flags["words"]]
    given = {name: flags[name] for name in ("device", "options", "threads", "shapes", "inputs")}
    runtime = choose_runtime(models, flags["runtime"])
    jobs = [ModelJob(model, runtime, **given) for model in models]
    record_models(recording, jobs, flags["rounds"], flags["inferences"], _say)


def _recipe(flags: dict[str, Any]) -> "Recipe":
    from nputrace._formats.recipes import all_recipes
    from nputrace._record.script import recipe_for
    from nputrace.formats import Recipe

    recipes = all_recipes() | {"none": Recipe(needs="To turn a profiler on, give --profiler.")}
    name = flags["profiler"] or recipe_for(flags["words"], recipes) or "none"
    if name not in recipes:
        message = f"{name!r} is not one of {', '.join(recipes)}."
        raise click.BadParameter(message, param_hint="'--profiler'")
    return recipes[name]


def _record_commands(recording: "Recording", recipe: "Recipe", flags: dict[str, Any]) -> int:
    """Run one command, or two in turns. Return the status of the first that fails."""
    from nputrace._record.commands import run_command
    from nputrace._record.directory import in_rounds

    via, commands = _split(flags, "via"), [_split(flags, "against"), flags["words"]]
    is_document = flags["as_json"] or flags["markdown"] or flags["html"]
    with redirect_stdout(sys.stderr) if is_document else nullcontext():
        for number, sides in in_rounds(list(filter(None, commands)), flags["rounds"]):
            for side, command in sides.items():
                with recording.run(side, number) as run:
                    status, was_signalled = run_command(command, recipe, via, run, _say)
                if was_signalled and number:
                    raise KeyboardInterrupt
                if status:
                    return status
    return 0


def _split(flags: dict[str, Any], name: str) -> list[str]:
    with suppress(ValueError):
        if (words := shlex.split(flags[name] or "")) or flags[name] is None:
            return words
    raise click.BadParameter("it is empty, or a quote is not closed.", param_hint=f"'--{name}'")


def _answer(paths: Sequence[Path], flags: dict[str, Any]) -> int:
    """Run `summary` or `diff` on this recording's captures, and return its exit status."""
    command, names = diff if len(paths) > 1 else summary, tuple(map(str, paths))
    given = {**flags, "paths": names, "base": names[0], "new": names[-1]}
    _say(f"recorded; to see this again: nputrace {command.name} {shlex.join(names)}")
    assert command.callback
    try:
        command.callback(**{str(param.name): given[str(param.name)] for param in command.params})
    except SystemExit as end:
        return int(end.code or 0)
    return 0


def _say(message: str) -> None:
    click.echo(printable(message), err=True)
