"""Configuration: `schema` says which keys exist, and `precedence` which source wins."""

from nputrace._config.settings import CLOCKS_MHZ, PEAKS, ConfigError, Settings, as_text

__all__ = ["CLOCKS_MHZ", "PEAKS", "ConfigError", "Settings", "as_text"]
