"""Read a machine's name, kernel, clocks, governors and temperature, for a capture's sidecar.

`diff` and `history` can then show that one of these changed with the latency. The same files in
/proc and /sys are read by Python on this machine, and by a shell script on a remote board.
"""

import platform
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_FILES = {
    "name": "proc/sys/kernel/hostname",
    "kernel": "proc/sys/kernel/osrelease",
    "governor": "sys/devices/system/cpu/cpufreq/policy*/scaling_governor",
    "clock_khz": "sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq",
    "npu_governor": "sys/class/devfreq/*npu*/governor",
    "npu_clock_hz": "sys/class/devfreq/*npu*/cur_freq",
    "millidegrees": "sys/class/thermal/thermal_zone*/temp",
}
#: By reading: its attribute, how many of its units make one of the attribute's, and the step to
#: which it is rounded. Finer figures would differ between any two runs.
_NUMBERS = {
    "clock_khz": ("host.cpu.clock_mhz", 10**3, 100),
    "npu_clock_hz": ("host.npu.clock_mhz", 10**6, 10),
    "millidegrees": ("host.temperature_celsius", 10**3, 5),
}
_TEXTS = {
    "kernel": "os.version",
    "governor": "host.cpu.governor",
    "npu_governor": "host.npu.governor",
}

#: Shell commands that print what `describe_board` takes.
PROBE = "\n".join(
    f'for f in /{files}; do read -r v <"$f" && echo "{reading} $v"; done 2>/dev/null'
    for reading, files in _FILES.items()
)


def describe_machine(root: Path = Path("/")) -> dict[str, Any]:
    """Return the sidecar's members `board` and `attributes` for this machine, as it is now."""
    readings = defaultdict(list)
    for reading, files in _FILES.items():
        for path in root.glob(files):
            with suppress(OSError, ValueError):
                readings[reading].append(path.read_text().strip())
    return _members(readings | {"name": [platform.node()], "kernel": [platform.release()]})


def describe_board(printed: str) -> dict[str, Any]:
    """Return a sidecar's `board` and `attributes` from the output of the `PROBE` shell script."""
    readings = defaultdict(list)
    for line in printed.splitlines():
        reading, _, value = line.strip().partition(" ")
        readings[reading].append(value[:200])
    return _members(readings)


def _members(readings: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Turn a machine's readings into the sidecar's board and attributes.

    Where several cores or sensors give a number, the highest is kept.
    """
    attributes: dict[str, str | int] = {}
    for reading, name in _TEXTS.items():
        if readings[reading]:
            attributes[name] = ", ".join(sorted(set(readings[reading])))
    for reading, (name, per_unit, step) in _NUMBERS.items():
        if numbers := [int(text) for text in readings[reading] if text.isdecimal()]:
            attributes[name] = round(max(numbers) / per_unit / step) * step
    board = {"board": readings["name"][0]} if any(readings["name"]) else {}
    return {**board, "attributes": attributes}
