"""Recognise Ascend's files without importing the readers, which are slow to import."""

import re
from collections.abc import Iterator

from nputrace._config import Settings
from nputrace._input.log_prefixes import plain_chunks
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record

#: Every table's header has one of these.
HEADINGS = (
    *("task duration", "task_duration", "accelerator core", "accelerator_core", "task_start"),
    *("stream id", "infer id", "iteration id", "thread id", "core type", "api name"),
    *("fusion op", "inference duration", "not overlapped"),
    *("start_time(ms)", "step_num,start_point", "full_op_name", "full_kernel_", "sub_block_id"),
)
#: A timeline has one of these.
TIMELINE_MARKERS = ("ascend hardware", '"task type"', "ascendcl@", '"model id:')
#: MindSpore's timeline has this among the arguments of an op.
MINDSPORE_MARKER = '"fullname"'
_RAW_LOG = re.compile(r".*\.slice_\d+")
# PyTorch's own traces have the same category, but numbers for times.
_TORCH_NPU = re.compile(r'\[\s*\{(?=[^{}]*"cpu_op")[^{}]*"ts"\s*:\s*"\d')


def is_any_trace(source: Source) -> bool:
    """Return whether a file begins like Chrome trace JSON, whichever profiler wrote it."""
    head = next(plain_chunks(source), "")
    return '"ph"' in head and head.lstrip().startswith(("[", "{"))


def is_timeline(source: Source) -> bool:
    """Return whether a file may be the timeline of msprof or torch_npu."""
    return bool(_TORCH_NPU.search(source.head())) or source.mentions(TIMELINE_MARKERS)


def refuse_raw_log(source: Source) -> None:
    """Raise an error that says how to export the data, if this is a raw binary Ascend log.

    The layout of these logs is unpublished, so they are recognised by their names.
    """
    name = source.path.name if source.path else ""
    if not (_RAW_LOG.fullmatch(name) and source.is_binary()):
        return
    cause = "this is one of Ascend's binary logs, which only the vendor's tools can read"
    remedy = (
        "run `msprof --export=on --output=DIRECTORY` on the whole PROF_* directory that held it"
    )
    raise CaptureError(Code.NOT_EXPORTED, cause, remedy)


HIPROF_MARKERS = ("hiprof", "task id", "infer id")
_HIPROF_REPORT = re.compile(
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


def refuse_report(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    """Raise an error that says how to export tables, if this is the console report of hiprof.

    hiprof is an early Ascend profiler, and the layout of its report is undocumented.
    """
    if any(map(_HIPROF_REPORT.search, plain_chunks(source))):
        cause = "this is an Ascend report as hiprof prints it, not an exported table"
        remedy = f"{export_command('JOB_DIRECTORY')}, and convert that directory"
        raise CaptureError(Code.NOT_EXPORTED, cause, remedy)
    return iter(())
