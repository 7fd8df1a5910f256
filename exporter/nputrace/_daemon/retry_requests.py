"""Pass `nputrace retry` to the daemon, as a file that it picks up. Only it writes the state."""

import json
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from nputrace._daemon.sender import Sender
from nputrace._model.units import counted
from nputrace._state.database import REQUESTS, State

_log = logging.getLogger(__name__)


def request(directory: Path, paths: list[str]) -> None:
    """Ask for these captures to be sent again. An empty list asks for all that failed.

    Root may run this for a daemon that is another user. What it creates goes to the state's owner,
    and it follows no link that the owner could have put there.
    """
    owner, name = directory.stat(), f"{time.time_ns()}.json"
    (directory / REQUESTS).mkdir(exist_ok=True)
    requests = os.open(directory / REQUESTS, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with os.fdopen(os.open(f".{name}", flags, 0o600, dir_fd=requests), "w") as file:
            json.dump({"paths": paths}, file)
            os.fchmod(file.fileno(), 0o644)
            with suppress(PermissionError):
                os.fchown(requests, owner.st_uid, owner.st_gid)
        os.rename(f".{name}", name, src_dir_fd=requests, dst_dir_fd=requests)
    finally:
        os.close(requests)


def apply_pending(state: State, senders: Iterable[Sender]) -> Iterator[str]:
    """Carry out the waiting requests, and yield the paths of the captures to read again."""
    for file in _pending(state.directory / REQUESTS):
        try:
            paths = [str(path) for path in json.loads(file.read_bytes())["paths"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            _log.warning("retry: %s is ignored (%s); run `nputrace retry` again", file, error)
        else:
            yield from _apply(state, senders, paths)
        with suppress(OSError):
            file.unlink()


def _pending(requests: Path) -> list[Path]:
    """Return the waiting requests, the oldest first.

    If the daemon cannot write to their directory, that is moved aside: a request that could not be
    deleted would be carried out again and again.
    """
    if os.access(requests, os.R_OK | os.W_OK | os.X_OK, effective_ids=True):
        return sorted(filter(os.path.isfile, requests.glob("[0-9]*.json")))
    with suppress(OSError):
        if os.path.lexists(requests):
            aside = requests.rename(requests.with_name(f".{REQUESTS}-{time.time_ns()}"))
            _log.warning("retry: moved another user's requests to %s; run it again", aside)
        requests.mkdir()
    return []


def _apply(state: State, senders: Iterable[Sender], paths: list[str]) -> list[str]:
    if paths:
        with state.transaction():
            for path in paths:
                state.history.expect_again(path)
                state.checkpoints.forget(path)
        _log.info("retry: %s will be sent again", counted(len(paths), "capture"))
        return paths
    with state.transaction():
        state.checkpoints.reopen_unrecognised()
    paths = [*state.checkpoints.failed(), *state.attempts.suspects()]
    spans = sum(sender.requeue_set_aside() for sender in senders)
    files = counted(len(paths), "file")
    _log.info("retry: %s queued again, and %s to read", counted(spans, "span"), files)
    return paths
