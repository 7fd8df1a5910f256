"""The daemon's log, on standard error."""

import json
import logging
from datetime import UTC, datetime

from nputrace._model.diagnostics import printable


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        members = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        fields = getattr(record, "fields", {})
        return json.dumps(members | {k: v for k, v in fields.items() if v not in (None, "")})


def log_to_standard_error(log_format: str) -> None:
    """Log our messages and the libraries' warnings to standard error, all in one format."""
    handler = logging.StreamHandler()
    text = _Text("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(_Json() if log_format == "json" else text)
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("nputrace").setLevel(logging.INFO)
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)  # it would quote URLs, with their keys
