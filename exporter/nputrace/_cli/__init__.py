"""The command line. A command imports its machinery only when it runs, so `--help` is quick."""

import click

from nputrace._cli.convert import convert
from nputrace._cli.diff import diff
from nputrace._cli.formats import formats
from nputrace._cli.history import history
from nputrace._cli.retry import retry
from nputrace._cli.status import status
from nputrace._cli.summary import summary
from nputrace._cli.view import view
from nputrace._cli.watch import watch
from nputrace._version import __version__


@click.group(
    commands=[convert, summary, diff, history, view, watch, status, retry, formats],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="nputrace")
def main() -> None:
    """Turn NPU profiler output into traces for Perfetto, Jaeger and Grafana."""
