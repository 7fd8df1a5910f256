"""A report that `hiprof` printed. Its layout is undocumented, so nothing is guessed."""

import re
from collections.abc import Iterator

from nputrace._config import Settings
from nputrace._input.lines import plain_chunks
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record

MARKERS = ("hiprof", "task id", "infer id")
_SIGN = re.compile(
    r"hiprof\S*\s[^\n]{0,200}?--report"
    r"|(?:task id|infer id)[ \t|]{1,60}(?:stream id|op name|module|op type)"
    r"|(?:op name|stream id)[ \t|]{1,60}task id",
    re.IGNORECASE,
)


def export_command(job: str) -> str:
    return (
        f"run the toolkit's `msvp_import.pyc --target={job} --export_type=all`, then "
        f"`get_msvp_info.pyc --save_file --project={job} --deviceid=0 --data_type=all`"
    )


def decline(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    if any(map(_SIGN.search, plain_chunks(source))):
        cause = "this is an Ascend report as hiprof prints it, not an exported table"
        remedy = f"{export_command('JOB_DIRECTORY')}, and convert that directory"
        raise CaptureError(Code.NOT_EXPORTED, cause, remedy)
    return iter(())
