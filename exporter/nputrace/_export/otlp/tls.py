"""Load an endpoint's TLS certificates, at start-up, so that a bad one is reported at once."""

import ssl

from nputrace._config import ConfigError
from nputrace._config.endpoints import Endpoint


def context(endpoint: Endpoint) -> ssl.SSLContext:
    try:
        result = ssl.create_default_context(cafile=endpoint.certificate)
    except OSError:
        raise ConfigError(f"{endpoint.certificate} holds no PEM certificate") from None
    if endpoint.client_certificate:
        try:
            # With no password at all, an encrypted key would prompt for one.
            result.load_cert_chain(endpoint.client_certificate, endpoint.client_key, password="")
        except OSError:
            cause = f"{endpoint.client_certificate} and its key are not an unencrypted PEM pair"
            raise ConfigError(cause) from None
    return result
