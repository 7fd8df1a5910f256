"""The web server's address, and the URLs that its pages link to."""

import re
from dataclasses import dataclass
from typing import Any

from nputrace._config.endpoints import checked_url
from nputrace._config.settings import ConfigError

LOOPBACK, PERFETTO_URL, TRACE_ID = "127.0.0.1", "https://ui.perfetto.dev", "{trace_id}"
_LOGIN = re.compile(r"(?<=://)[^/?#]*@")
_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]*)):)?(?P<port>[0-9]{1,5})")


@dataclass(frozen=True, slots=True)
class Listening:
    host: str
    port: int
    allowed_hosts: tuple[str, ...] = ()
    perfetto_url: str = PERFETTO_URL
    #: A backend's page for one trace, with `TRACE_ID` in it.
    trace_url: str | None = None

    def __post_init__(self) -> None:
        checked_url(self.perfetto_url, f"the Perfetto UI must be a URL such as {PERFETTO_URL}")
        if self.trace_url is not None:
            complaint = f"the trace URL must be like http://localhost:16686/trace/{TRACE_ID}"
            checked_url(self.trace_url if TRACE_ID in self.trace_url else "", complaint)


def listening_from(address: str, **named: Any) -> Listening:
    """Parse `PORT` or `HOST:PORT` into a `Listening`, whose other fields follow as arguments.

    A login is removed from the URLs, since anyone who can open a page could read it there.
    """
    for name in named.keys() & {"perfetto_url", "trace_url"}:
        named[name] = named[name] and _LOGIN.sub("", named[name], 1)
    if not (match := _ADDRESS.fullmatch(address)) or int(match["port"]) > 65_535:
        raise ConfigError(f"cannot listen on {address!r}; give PORT or HOST:PORT, such as :9464")
    return Listening(match["v6"] or match["host"] or LOOPBACK, int(match["port"]), **named)
