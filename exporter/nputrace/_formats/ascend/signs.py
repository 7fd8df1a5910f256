"""How Ascend's files are known, apart from the code that reads them, which takes long to import."""

from nputrace._input.source import Source

#: Every table's header has one of these.
HEADINGS = (
    *("task duration", "task_duration", "accelerator core", "accelerator_core", "task_start"),
    *("stream id", "infer id", "iteration id", "thread id", "core type", "api name"),
    *("fusion op", "inference duration", "not overlapped"),
)
#: A timeline has one of these.
SIGNS = ("ascend hardware", '"task type"', "ascendcl@", '"model id:')
_SQLITE = b"SQLite format 3\0"


def is_database(source: Source) -> bool:
    return source.first_bytes(len(_SQLITE)) == _SQLITE
