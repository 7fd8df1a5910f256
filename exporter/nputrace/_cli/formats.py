"""`nputrace formats`: list the formats that can be read."""

import click


@click.command()
def formats() -> None:
    """List the profiler formats that can be read."""
    from nputrace._formats.registry import FORMATS

    rows = [(f.name, f"{f.profiler}: {f.reads}") for f in FORMATS.values()]
    formatter = click.HelpFormatter()
    formatter.write_dl(rows)
    click.echo(formatter.getvalue(), nl=False)
