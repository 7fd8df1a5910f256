"""`nputrace convert`: write captures as a trace file, or send them to a collector."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from nputrace._cli import options
from nputrace._config import ConfigError
from nputrace._model.traces import Caller

_SUFFIXES = {
    "chrome": ".perfetto.json",
    "perfetto": ".pftrace",
    "otlp-json": ".otlp.jsonl",
    "otlp-proto": ".otlp.pb",
    "csv": ".spans.csv",
    "parquet": ".spans.parquet",
}
_KINDS_BY_SUFFIX = {".pftrace": "perfetto", ".csv": "csv", ".parquet": "parquet"}


@click.command(short_help="Convert captures to a trace file, or send them to a collector.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Where to write: - for standard output, a name ending in .gz to compress. "
    "Without this or --otlp, a file named after the capture in the current directory.",
)
@click.option(
    "--to",
    type=click.Choice(list(_SUFFIXES)),
    help="What to write.  [default: chrome, unless -o ends in .pftrace, .csv or .parquet]",
)
@click.option("--otlp", metavar="URL", help="Send to this OTLP endpoint.")
@options.pace_option
@options.span_options
@options.export_options
@options.jobs_option
@options.strict_option
def convert(
    paths: tuple[str, ...],
    output: str | None,
    to: str | None,
    otlp: str | None,
    max_traces_per_s: float | None,
    jobs: int | None,
    strict: bool,
    **span_flags: Any,
) -> None:
    """Convert each PATH: a capture, a directory tree of captures, or - for standard input."""
    from nputrace._cli.conversion import Conversion
    from nputrace._cli.outputs import Output, TraceFile

    outputs: list[Output] = []
    settings = replace(options.settings_from(span_flags), caller=_caller())
    with options.configuration_errors():
        if output is None and (otlp is None or to):
            output = _default_name(paths) + _SUFFIXES[to or "chrome"]
        if output is not None:
            _check_output(output, paths)
            named = _KINDS_BY_SUFFIX.get(Path(output.removesuffix(".gz")).suffix, "chrome")
            outputs.append(TraceFile(output, to or named))
        if otlp is not None:
            from nputrace._cli.endpoint_output import EndpointOutput
            from nputrace._config.endpoints import endpoint_from

            if endpoint := endpoint_from(otlp, max_traces_per_s=max_traces_per_s):
                outputs.append(EndpointOutput(endpoint))
    if not Conversion(settings, outputs).run(paths, jobs, strict):
        raise SystemExit(1)


def _caller() -> Caller | None:
    """Read the caller's span from TRACEPARENT. The specification says to ignore a malformed one."""
    if not (traceparent := os.environ.get("TRACEPARENT", "").strip()):
        return None
    from nputrace._config.trace_context import TRACEPARENT_FORM, caller_from

    if not (caller := caller_from(traceparent, os.environ.get("TRACESTATE", ""))):
        click.echo(f"warning: TRACEPARENT is ignored; it must be like {TRACEPARENT_FORM}", err=True)
    return caller


def _default_name(paths: tuple[str, ...]) -> str:
    """Return the output file's name, without a suffix, for when -o gives none."""
    if len(paths) > 1 or paths[0] == "-":
        return "nputrace"
    return Path(Path(paths[0]).absolute().name.removesuffix(".gz")).stem.lstrip(".") or "nputrace"


def _check_output(output: str, paths: tuple[str, ...]) -> None:
    if output == "-":
        return
    if output.endswith(os.sep) or os.path.isdir(output):  # noqa: PTH112 (Path.is_dir can raise)
        raise ConfigError(f"{output} is a directory; give -o the name of a file")
    from nputrace._pipeline.reading import is_among_inputs

    if is_among_inputs(output, paths):
        raise ConfigError(f"{output} is also an input; give -o another name")
