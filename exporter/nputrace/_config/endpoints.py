"""Work out an OTLP endpoint's URL, protocol and credentials from flags, variables and the file.

Error messages here never quote a header, a password or a URL's query, which may be secret.
"""

import base64
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal
from urllib.parse import SplitResult, unquote, urlsplit, urlunsplit

from nputrace._config.settings import ConfigError

Signal = Literal["traces", "metrics"]

PROTOCOLS = ("http/protobuf", "http/json", "grpc")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*=\s*([ -~]*)", re.ASCII)
#: Keys of the TOML file that a variable of the same name, in capitals, overrides.
_FILES = ("certificate", "client_certificate", "client_key")
#: The keys and variables that are sent only to the endpoint that they were given for.
_CREDENTIALS = ("headers", "client_certificate", "client_key")
_PREFIX = "OTEL_EXPORTER_OTLP_"
#: Tempo acknowledges and drops traces once it has taken 10,000 in about five seconds.
_TRACES_PER_S = 1000.0
#: A timeout of 0 means none. This is 23 days, about the longest that every system can wait.
_NO_TIMEOUT_S = 2_000_000.0


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str = field(repr=False)
    protocol: str = PROTOCOLS[0]
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout_s: float = 10.0
    gzip: bool = True
    certificate: Path | None = None
    client_certificate: Path | None = None
    client_key: Path | None = None
    #: None leaves the choice to the environment, and an empty one means none.
    proxy: str | None = field(default=None, repr=False)
    signal: Signal = "traces"
    temporality: str = "cumulative"
    #: A rate of 0 means no limit.
    max_traces_per_s: float = _TRACES_PER_S

    def __str__(self) -> str:
        return self.url.partition("?")[0]  # a query may hold a key

    def scrubbed(self, text: str) -> str:
        """Return a receiver's answer, with `***` in place of any credentials that it quotes."""
        query = [pair.partition("=")[2] for pair in urlsplit(self.url).query.split("&")]
        secrets = {word for value in (*self.headers.values(), *query) for word in value.split()}
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***") if len(secret) > 3 else text
        return text


def endpoint_from(
    url: str | None,
    environ: Mapping[str, str] = os.environ,
    table: Mapping[str, Any] = MappingProxyType({}),
    signal: Signal = "traces",
    *,
    is_first: bool = True,
    max_traces_per_s: float | None = None,
) -> Endpoint | None:
    """Build the OTLP endpoint from `url`, or else the environment, or else a TOML table.

    Return None if none of them names one. Credentials in the environment or the table are used only
    if that same source names this endpoint. If it names no endpoint, they are used when `is_first`.
    """
    own = f"{_PREFIX}{signal.upper()}_"

    def variable(name: str) -> str:
        return environ.get(own + name, "").strip() or environ.get(_PREFIX + name, "").strip()

    def choice(name: str, *choices: str) -> str:
        """Return a setting from the environment, or else the table, or else the first of `choices`.

        As OpenTelemetry specifies, an unknown value in a variable is ignored with a warning.
        """
        for key in (own + name.upper(), _PREFIX + name.upper()):
            if (value := environ.get(key, "").strip().lower()) in choices:
                return value
            if value:
                import logging  # slow to import, and rarely needed

                message = "%s is %r, and is ignored; use %s"
                logging.getLogger(__name__).warning(message, key, value, " or ".join(choices))
        return str(table.get(name, choices[0])).lower()

    verbatim = url is None and bool(environ.get(own + "ENDPOINT", "").strip())
    if url is None and not (url := variable("ENDPOINT") or table.get("endpoint", "")):
        return None
    protocol, timeout = choice("protocol", *PROTOCOLS), variable("TIMEOUT")
    if timeout and not re.fullmatch("[0-9]{1,10}", timeout):
        raise ConfigError(f"OTEL_EXPORTER_OTLP_TIMEOUT is {timeout!r}; give whole milliseconds")
    if protocol == "grpc" and "://" not in url:
        url = f"{'http' if choice('insecure', 'false', 'true') == 'true' else 'https'}://{url}"
    parts = checked_url(url, "the OTLP endpoint must be a URL such as http://localhost:4318")
    path = parts.path
    if protocol == "grpc":
        path = ""
    elif not verbatim:
        path = path.rstrip("/").removesuffix("/v1/traces").removesuffix(f"/v1/{signal}")
        path += f"/v1/{signal}"

    def is_meant(*named: str) -> bool:
        urls = [one.strip() for one in named if one.strip()]
        return any(_is_same_receiver(one, parts) for one in urls) if urls else is_first

    if not is_meant(table.get("endpoint", "")):
        table = {key: value for key, value in table.items() if key not in _CREDENTIALS}
    # A signal's credentials go with its endpoint, and the general ones with that of either signal.
    owners_by_prefix = {own: [own], _PREFIX: [f"{_PREFIX}TRACES_", f"{_PREFIX}METRICS_"]}
    for prefix, owners in owners_by_prefix.items():
        if not is_meant(*(environ.get(f"{owner}ENDPOINT", "") for owner in (_PREFIX, *owners))):
            environ = {**environ, **{prefix + name.upper(): "" for name in _CREDENTIALS}}
    if max_traces_per_s is None:
        max_traces_per_s = table.get("max_traces_per_second", _TRACES_PER_S)
    headers = _headers([f"{k}={v}" for k, v in table.get("headers", {}).items()], "`headers`")
    listed = [unquote(pair) for pair in variable("HEADERS").split(",") if pair.strip()]
    headers |= _headers(listed, "OTEL_EXPORTER_OTLP_HEADERS")
    files = {name: _file(variable(name.upper()) or table.get(name), name) for name in _FILES}
    if files["client_key"] and not files["client_certificate"]:
        raise ConfigError("a client key needs a client certificate")
    timeout_s = int(timeout) / 1000 if timeout else table.get("timeout_seconds", 10.0)
    return Endpoint(
        urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], path, parts.query, "")),
        protocol,
        login_header(parts, "authorization") | headers,
        min(timeout_s or _NO_TIMEOUT_S, _NO_TIMEOUT_S),
        choice("compression", "gzip", "none") == "gzip",
        proxy=table.get("proxy"),
        signal=signal,
        temporality=choice("temporality_preference", "cumulative", "delta", "lowmemory"),
        max_traces_per_s=max_traces_per_s,
        **files,
    )


def _is_same_receiver(url: str, other: SplitResult) -> bool:
    """Return whether two URLs agree, apart from logins and a final `/v1/traces` or the like."""

    def place(parts: SplitResult) -> tuple[object, ...]:
        path = re.sub(r"/v1/(?:traces|metrics)$", "", parts.path.rstrip("/"))
        port = parts.port or (443 if parts.scheme == "https" else 80)
        return parts.scheme, parts.hostname, port, path

    with suppress(ValueError):
        return place(urlsplit(url if "://" in url else f"{other.scheme}://{url}")) == place(other)
    return False


def checked_url(url: str, complaint: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    raise ConfigError(complaint)


def login_header(parts: SplitResult, name: str) -> dict[str, str]:
    login = parts.netloc.rpartition("@")[0]
    return {name: f"Basic {base64.b64encode(unquote(login).encode()).decode()}"} if login else {}


def _headers(pairs: list[str], source: str) -> dict[str, str]:
    headers = {}
    for position, pair in enumerate(pairs, 1):
        if not (match := _HEADER.fullmatch(pair.strip())):
            raise ConfigError(f"entry {position} of {source} is not a key=value pair in ASCII")
        headers[match[1].lower()] = match[2]
    return headers


def _file(name: str | Path | None, what: str) -> Path | None:
    if not name:
        return None
    try:
        with Path(name).open("rb"):
            return Path(name)
    except (OSError, ValueError) as error:
        # The key itself may have been given in place of its path, so that is not shown.
        cause = getattr(error, "strerror", None) or "it is not a path"
        raise ConfigError(f"the {what.replace('_', ' ')} file cannot be read: {cause}") from None
