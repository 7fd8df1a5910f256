"""Define the keys of a sidecar and of its calls. A new sidecar key needs a field of `Settings`."""

from voluptuous import All, Coerce, Match, Range

from nputrace._config.schema import FLAG, exactly, number
from nputrace._config.settings import CLOCKS_MHZ, PEAKS
from nputrace._config.trace_context import TRACEPARENT_FORM

_NAME = All(exactly(str, int), Coerce(str), msg="text")
_UNIX_NS = All(exactly(int), Range(10**18, 7 * 10**18), msg="a Unix time in whole nanoseconds")
CALL_KEYS = {
    **dict.fromkeys(("start_unix_ns", "end_unix_ns"), _UNIX_NS),
    "thread": All(exactly(int), msg="a whole number"),
    "traceparent": All(str, msg=f"like {TRACEPARENT_FORM}"),
    "tracestate": All(str, msg="like vendor=value,other=value"),
}
SIDECAR_KEYS = {
    "version": All(_NAME, msg="1"),
    **{key: CALL_KEYS[key] for key in ("traceparent", "tracestate")},
    "link": FLAG,
    "start_time": All(str, msg="a time after 2001 with its zone, like 2026-09-21T14:13:02.5Z"),
    "clock_zero_unix_ns": _UNIX_NS,
    "calls": All(list, msg="a list"),
    "clock_mhz": number(*CLOCKS_MHZ),
    "graph": All(str, Match(r"[^\x00]+\Z"), msg="the path of a model file"),
    **dict.fromkeys(("peak_gmacs", "peak_gbps"), number(*PEAKS)),
    **dict.fromkeys(("board", "model", "run"), _NAME),
    **dict.fromkeys(("resource", "attributes"), All(dict, msg="an object")),
}
