"""What several commands share: options, and how they report to the user."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from nputrace._config import CLOCKS_MHZ, PEAKS, ConfigError, Settings, precedence
from nputrace._model.diagnostics import printable

DIRECTORY = click.Path(file_okay=False, readable=False, resolve_path=True, path_type=Path)

#: The exit status when a gate fails.
GATE_FAILED = 3

Command = TypeVar("Command", bound=Callable[..., None])


class Number(click.FloatRange):
    """A range of floats that also refuses `nan`, which click takes to be inside every range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


class _Percent(Number):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(str(value).removesuffix("%"), param, ctx)


PERCENT = _Percent(0, 10**9)


def combined(*options: Any) -> Callable[[Command], Command]:
    """Combine options into one decorator that adds them in this order."""
    return lambda command: reduce(lambda inner, add: add(inner), reversed(options), command)


#: What `settings_from` takes.
span_options = combined(
    click.option("--from", "format", metavar="FORMAT", help="Look only for this format."),
    click.option("--model", metavar="NAME", help="What ran. It becomes the service name."),
    click.option("--board", metavar="NAME", help="Where it ran. It becomes host.name."),
    click.option(
        "--clock-mhz",
        type=Number(*CLOCKS_MHZ),
        metavar="F",
        help="The NPU's clock, for captures that count cycles.",
    ),
    click.option(
        "--graph",
        type=click.Path(readable=False, resolve_path=True, path_type=Path),
        metavar="FILE",
        help="The ONNX or TFLite model that was profiled, for each op's layers and work.",
    ),
    click.option(
        "--peak-gmacs",
        type=Number(*PEAKS),
        metavar="N",
        help="The chip's limit in billions of multiply-accumulates a second: 500 for 1 TOPS.",
    ),
    click.option(
        "--peak-gbps",
        type=Number(*PEAKS),
        metavar="N",
        help="The bandwidth of the chip's memory, in gigabytes a second.",
    ),
    click.option(
        "--full-hierarchy",
        is_flag=True,
        help="Give every op a level, a subgraph and a core above it.",
    ),
    click.option("--layer-names", is_flag=True, help="Name op spans by layer, not by type."),
    click.option(
        "--host-calls",
        is_flag=True,
        help="Keep every host call of an Ascend capture, linked to the kernel it launched.",
    ),
    click.option(
        "--split-on",
        metavar="OP",
        help="Ascend: begin an inference at each run of this op. Chrome: each such event is one.",
    ),
)


path_template_option = click.option(
    "--path-template",
    "path_templates",
    metavar="TEMPLATE",
    multiple=True,
    help="Take names from each capture's path, as in {board}/{model}/{run}/*.",
)

#: What `settings_from` also takes where spans leave for a backend.
export_options = combined(
    click.option("--run", metavar="NAME", help="Which run it was. It becomes npu.run."),
    path_template_option,
    click.option(
        "--link",
        is_flag=True,
        help="Given a traceparent, link inferences to that span, and do not nest them in it.",
    ),
    click.option("--rebase", is_flag=True, help="Move every capture so that it ends now."),
    click.option(
        "--detail-every",
        type=click.IntRange(1, 10**9),
        metavar="N",
        help="Keep the ops of one inference in N, and only the root of the others.",
    ),
    click.option(
        "--detail-slower-than",
        "detail_slower_than_ms",
        type=Number(0, 10**9),
        metavar="MS",
        help="Keep the ops of inferences that take longer, and only the root of the others.",
    ),
    click.option(
        "--max-trace-mb",
        type=Number(0.1, 10**6),
        metavar="MB",
        help="In OTLP, a larger inference continues in linked traces.  [default: 4]",
    ),
)


#: What `state_directory` takes.
state_options = combined(
    click.option(
        "--state",
        type=DIRECTORY,
        metavar="DIR",
        help="Progress and the queue, on a local disk.  [default: ~/.local/state/nputrace]",
    ),
    click.option(
        "--config", type=click.Path(path_type=Path), metavar="FILE", help="The daemon's TOML file."
    ),
)
trace_format_option = click.option(
    "--to",
    type=click.Choice(["chrome", "perfetto"]),
    help="Chrome trace JSON, or Perfetto's own format.  [default: chrome]",
)
pace_option = click.option(
    "--max-traces-per-second",
    "max_traces_per_s",
    type=Number(0, 10**9),
    metavar="N",
    help="Send no more than this to an OTLP endpoint; 0 is no limit.  [default: 1000]",
)
jobs_option = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 60),  # Windows can wait for no more processes at once
    metavar="N",
    help="Read a large tree with up to N processes.  [default: one for each core, up to 8]",
)
perfetto_option = click.option(
    "--perfetto-url",
    metavar="URL",
    help="A Perfetto UI of your own.  [default: https://ui.perfetto.dev]",
)
strict_option = click.option("--strict", is_flag=True, help="Exit with status 1 after any warning.")
#: What `form_of` takes.
form_options = combined(
    click.option("--json", "as_json", is_flag=True, help="Print all as one JSON object."),
    click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request."),
    click.option("--html", is_flag=True, help="Print one self-contained HTML page."),
)


def top_option(default: int, text: str) -> Callable[[Command], Command]:
    rows = click.IntRange(1, 10**9)
    return click.option(
        "--top", type=rows, default=default, show_default=True, metavar="N", help=text
    )


def _budgets(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> dict[str, float]:
    budgets_ms = {}
    for text in given:
        statistic, _, number = text.rpartition("=")
        name = click.Choice(["typical", "p90", "p99"]).convert(statistic or "typical", param, ctx)
        budgets_ms[name] = Number(0, 10**9, min_open=True).convert(number, param, ctx)
    return budgets_ms


#: What `summary` and `diff` share.
analysis_options = combined(
    click.option(
        "--budget-ms",
        "budgets_ms",
        metavar="[p90=|p99=]MS",
        multiple=True,
        callback=_budgets,
        help="Exit with status 3 if the typical latency, or that percentile, is above this.",
    ),
    click.option(
        "--fail-on-inconclusive",
        is_flag=True,
        help="Exit with status 3 if the runs cannot tell whether a limit or a budget is kept.",
    ),
    form_options,
    top_option(10, "How many rows a table shows, and how many runs are shown in full."),
    click.option(
        "--each-block", is_flag=True, help="List repeated modules one by one, and do not sum them."
    ),
    path_template_option,
    span_options,
    jobs_option,
    strict_option,
)


def form_of(flags: precedence.Keys) -> str:
    """Return the form in which to print an answer: text, json, markdown or html."""
    forms = [name for name in ("as_json", "markdown", "html") if flags[name]] or ["text"]
    if len(forms) > 1:
        raise click.UsageError("give only one of --json, --markdown and --html")
    return forms[0].removeprefix("as_")


def typed_flags(*names: str | None) -> list[str]:
    """Return the flags, such as `--top`, of those named parameters that are on the command line."""
    ctx = click.get_current_context()
    typed = {n for n in names if n and ctx.get_parameter_source(n) is ParameterSource.COMMANDLINE}
    return [param.opts[0] for param in ctx.command.params if param.name in typed]


def say(message: str) -> None:
    """Print a line on standard error, with any control characters escaped."""
    click.echo(printable(message), err=True)


def settings_from(flags: precedence.Keys) -> Settings:
    check_format(flags["format"], "'--from'")
    with configuration_errors():
        return precedence.settings_from(flags, {})


def check_format(name: str | None, source: str) -> None:
    from nputrace._formats.registry import FORMATS

    if name not in (None, *FORMATS):
        raise click.BadParameter(f"{name!r} is not one of {', '.join(FORMATS)}.", param_hint=source)


def state_directory(flag: Path | None, config: Path | None) -> Path:
    return precedence.state_directory(flag, precedence.read_file(None if flag else config))


@contextmanager
def state_errors() -> Iterator[None]:
    """End the command with a message if the daemon's state or the configuration is unusable."""
    import sqlite3

    try:
        with configuration_errors():
            yield
    except (sqlite3.Error, OSError) as error:
        remedy = "check its permissions and the free space on its disk"
        raise click.ClickException(f"the state cannot be used: {error}; {remedy}") from error


class _WrongConfiguration(click.ClickException):
    exit_code = 2


@contextmanager
def configuration_errors() -> Iterator[None]:
    """End the command with a message and status 2 if a setting is wrong."""
    try:
        yield
    except ConfigError as error:
        raise _WrongConfiguration(str(error)) from error
