"""Look up a format that Perfetto opens by its name, and import only that one."""

from nputrace._export.trace_format import TraceFormat


def trace_format(name: str) -> TraceFormat:
    if name == "perfetto":
        from nputrace._export.perfetto.file import FORMAT
    else:
        from nputrace._export.chrome.file import FORMAT
    return FORMAT
