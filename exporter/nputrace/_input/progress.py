"""Track whether reading advances, so that the daemon can tell a long read from a hung one."""

_has_advanced = False


def note_progress() -> None:
    """Record that a block or a record was read."""
    global _has_advanced
    _has_advanced = True


def take_progress() -> bool:
    """Return whether anything was read since the last call."""
    global _has_advanced
    had_advanced, _has_advanced = _has_advanced, False
    return had_advanced
