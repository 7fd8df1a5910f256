"""What `summary` and `diff` share: reading runs, printing an answer, and the exit status."""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any, NoReturn

import click

from nputrace._analysis.reports.blocks import Block
from nputrace._analysis.runs.gates import GateResult
from nputrace._analysis.runs.stats import RunStats
from nputrace._cli.conversion import Conversion
from nputrace._cli.options import GATE_FAILED, form_of, say, settings_from
from nputrace._cli.render import print_view
from nputrace._model.diagnostics import Severity
from nputrace._pipeline.runs import pool_for


class Analysis:
    """Reads the inputs of `summary` or `diff`, prints the result, and decides the exit status."""

    def __init__(self, strict: bool, jobs: int | None, **flags: Any) -> None:
        self.form, self._strict, self._jobs = form_of(flags), strict, jobs
        # The findings are those of the mean inference, so each one's own are not needed.
        self._settings = replace(settings_from(flags), events=False)
        self._problems: list[tuple[Severity, str]] = []
        self._input_failed = False

    def read(self, paths: tuple[str, ...], is_diff: bool) -> list[RunStats]:
        """Return the runs in these paths. Print any faults, and an error if there is no run."""
        pool = pool_for(self._settings, is_diff)
        conversion = Conversion(self._settings, [], pool)
        is_read = conversion.run(paths, self._jobs, self._strict)
        self._problems += conversion.problems
        self._input_failed |= not is_read
        runs, cause = pool.runs(), "there is no inference to summarise"
        if is_diff:
            from nputrace._analysis.comparison.run_matching import comparable

            runs = comparable(runs)
            cause = "no inference finished and took any time, so there is nothing to compare"
        if is_read and not runs:
            self.complain(", ".join(paths), cause)
        return runs

    def show(self, view: Iterable[Block], is_comment: bool, **members: Iterable[Any]) -> None:
        """Print the report `view`, or with `--json` an object of the keyword arguments instead.

        The JSON is ASCII, so that no name from a capture can send control codes to a terminal.
        """
        if self.form == "json":
            rows = {name: list(map(asdict, results)) for name, results in members.items()}
            click.echo(json.dumps(rows, indent=2))
        else:
            print_view(view, self.form, is_comment)

    def complain(self, path: str, cause: str) -> None:
        say(message := f"{path}: error: {cause}")
        self._problems.append((Severity.ERROR, message))

    def report_unchecked(self, captures: list[str], gates: Iterable[GateResult]) -> None:
        """Print an error for each gate that could not be checked."""
        for gate in (gate for gate in gates if gate.outcome == "unavailable"):
            figure = f"{gate.statistic} latency" if gate.statistic else "full list of its ops"
            if gate.reason == "no-latency":
                figure = "latency that compares with the base's"
            cause = f"a gate cannot be checked, since the capture has no {figure}"
            self.complain(captures[0], cause)

    def print_html(self, title: str, reports: Iterable[object]) -> None:
        """Print the reports as one HTML page, which includes any errors and warnings."""
        from nputrace._web.rendering import render_file

        problems = sorted(self._problems, key=lambda problem: problem[0] is not Severity.ERROR)
        page = render_file("report.html", title=title, reports=reports, problems=problems)
        click.echo(page.encode())

    def exit(self, gate_failed: bool) -> NoReturn:
        """Exit with status 3 if a gate failed, 1 after an error, and otherwise 0.

        If an input could not be read, the status is 1 even though a gate failed.
        """
        if gate_failed and not self._input_failed:
            raise SystemExit(GATE_FAILED)
        has_error = any(severity is Severity.ERROR for severity, _ in self._problems)
        raise SystemExit(int(self._input_failed or has_error))
