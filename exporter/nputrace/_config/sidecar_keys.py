"""The keys of a sidecar, as rules like those of `schema`. A new one needs a field of `Settings`."""

from voluptuous import All, Coerce

from nputrace._config.schema import FLAG, exactly, number
from nputrace._config.settings import CLOCKS_MHZ
from nputrace._config.trace_context import TRACEPARENT_FORM

_NAME = All(exactly(str, int), Coerce(str), msg="text")
SIDECAR_KEYS = {
    "version": All(_NAME, msg="1"),
    "traceparent": All(str, msg=f"like {TRACEPARENT_FORM}"),
    "tracestate": All(str, msg="like vendor=value,other=value"),
    "link": FLAG,
    "start_time": All(str, msg="a time after 2001 with its zone, like 2026-09-21T14:13:02.5Z"),
    "clock_mhz": number(*CLOCKS_MHZ),
    **dict.fromkeys(("board", "model", "run"), _NAME),
    **dict.fromkeys(("resource", "attributes"), All(dict, msg="an object")),
}
