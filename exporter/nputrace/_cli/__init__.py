"""The command line. Each command's modules are imported only when it runs, to start quickly."""

from importlib import import_module

import click

from nputrace._model.traces import tune_memory_management
from nputrace._version import __version__

#: Each is the function of that name in the module of that name.
_COMMANDS = (
    "convert",
    "summary",
    "diff",
    "history",
    "view",
    "watch",
    "status",
    "retry",
    "formats",
    "record",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a misspelt name all are loaded, so that click can suggest one.
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            self.add_command(getattr(import_module(f"{__name__}.{name}"), name))
        return super().get_command(ctx, cmd_name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="nputrace")
def main() -> None:
    """Turn NPU profiler output into traces for Perfetto, Jaeger and Grafana."""
    tune_memory_management()
