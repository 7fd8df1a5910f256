"""Read captures as a table, for a data frame."""

import os
from dataclasses import replace
from typing import Any, Unpack

from nputrace._api.options import Faults, Options, settings_for
from nputrace._export.tables import append_rows, empty_table
from nputrace._pipeline.reading import Reading


def table(
    path: str | os.PathLike[str], *, ignore_errors: bool = False, **options: Unpack[Options]
) -> dict[str, list[Any]]:
    """One row for each span of a capture, or of a tree of them, as columns by name.

    `pandas.DataFrame` and `polars.DataFrame` take the result as it is. An input that cannot be read
    raises `ReadError`, or with `ignore_errors` is only logged.
    """
    settings, name = replace(settings_for(**options), events=False), os.fspath(path)
    faults, columns = Faults(ignore_errors), empty_table()
    reading = Reading((name,), settings, faults.report, own_traces=True)
    for capture in reading.inputs:
        for trace in reading.traces(capture):
            append_rows(columns, trace, capture.title)
    reading.finish()
    faults.check(name, columns["span"])
    return columns
