"""The TLS and proxy settings that HTTP and gRPC share. A wrong one is reported at start-up."""

import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

from nputrace._config import ConfigError
from nputrace._config.endpoints import Endpoint, checked_url


def tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=endpoint.certificate)
    except OSError:
        raise ConfigError(f"{endpoint.certificate} holds no PEM certificate") from None
    if endpoint.client_certificate:
        try:
            # With no password at all, an encrypted key would prompt for one.
            context.load_cert_chain(endpoint.client_certificate, endpoint.client_key, password="")
        except OSError:
            cause = f"{endpoint.client_certificate} and its key are not an unencrypted PEM pair"
            raise ConfigError(cause) from None
    return context


def proxy_for(endpoint: Endpoint) -> SplitResult | None:
    """Return the endpoint's own proxy, or else the environment's unless NO_PROXY exempts it."""
    from urllib.request import getproxies_environment

    target, proxy = urlsplit(endpoint.url), endpoint.proxy
    if proxy is None:
        proxies = getproxies_environment()
        proxy = None if _is_exempt(target, proxies.get("no", "")) else proxies.get(target.scheme)
    if not proxy:
        return None
    complaint = "the proxy must be a URL such as http://proxy:3128"
    return checked_url(proxy if "://" in proxy else f"http://{proxy}", complaint)


def _is_exempt(target: SplitResult, no_proxy: str) -> bool:
    """Whether NO_PROXY covers a URL. The standard library knows no CIDR range or `*.domain`."""
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    for entry in no_proxy.replace(",", " ").split():
        if proxy_bypass_environment(target.netloc, {"no": entry.removeprefix("*.")}):
            return True
        with suppress(ValueError):
            if ip_address(target.hostname or "") in ip_network(entry, strict=False):
                return True
    return False
