"""Tell systemd that the daemon is ready, alive or stopping, as sd_notify(3) describes."""

import os
import socket
import time
from contextlib import suppress
from math import inf

from nputrace._model.diagnostics import printable


class Notifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        interval_us = os.environ.get("WATCHDOG_USEC", "")
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._gap_s = int(interval_us) / 4e6 if interval_us.isdecimal() and ours else inf
        self._fed_at, self._status = time.monotonic(), ""

    def alive(self, status: str) -> None:
        """Send the status if it has changed, and feed systemd's watchdog.

        Only the loop may call this. A thread of its own would hide that the loop is stuck.
        """
        if status != self._status:
            self._status = status
            self.send(f"STATUS={printable(status)}")
        if (now := time.monotonic()) >= self._fed_at + self._gap_s:
            self._fed_at = now
            self.send("WATCHDOG=1")

    def send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
