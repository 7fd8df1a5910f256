"""Write Arm NN profiles as its own writer does: tab-indented, and with nothing escaped.

Times are given in microseconds, and all of them are invented.
"""

from itertools import count

CLOCKS = ("Wall clock time", "Wall clock time (Start)", "Wall clock time (Stop)")


def event(name, runs, *children, kernels=None, guid=None):
    """`runs` has a (start, duration) for each inference."""
    columns = [d for _, d in runs], [s for s, _ in runs], [s + d for s, d in runs]
    return raw_event(
        name, {**(kernels or {}), **dict(zip(CLOCKS, columns, strict=True))}, *children, guid=guid
    )


def raw_event(name, measurements, *children, guid=None):
    def members(numbers):
        number = next(numbers)
        head = [[f'"GUID": "{guid}"']] if guid else []
        measured = [
            _object(f"{key}_#{number}", [['"type": "Measurement"'], *_series(values)])
            for key, values in measurements.items()
        ]
        inner = [child(numbers) for child in children]
        return _object(f"{name}_#{number}", [*head, ['"type": "Event"'], *measured, *inner])

    return members


def old_event(name, durations, *children, unit="us"):
    """The layout before 19.08, for events and kernels alike."""
    return lambda numbers: _object(name, _series(durations, unit) + [c(numbers) for c in children])


def document(*sections, details=""):
    numbers = count(1)
    lines = _object("ArmNN", [section(numbers) for section in sections])
    lines[1:1] = details.splitlines()
    return "{\n" + "".join(f"\t{line}\n" for line in lines) + "}\n"


def profile(*workloads, runs=((1000, 500),), details=""):
    execute = event("Execute", [(start + 5, length - 10) for start, length in runs], *workloads)
    return document(event("inference_measurements", runs, execute), details=details)


def simple_profile(inferences, start=9_000_000):
    """Inferences of 500, 501, ... microseconds, a millisecond apart, with one op each."""
    runs = [(start + 1000 * n, 500 + n) for n in range(inferences)]
    relu = event("RefActivationWorkload_Execute", [(begin + 10, 100) for begin, _ in runs])
    return profile(relu, runs=runs)


def event_log(*rows):
    """A row is (name, start, duration, backend)."""
    lines = ["Event Sequence - Name | Duration (ms) | Start (ms) | Stop (ms) | Device"]
    for name, start, length, backend in rows:
        lines.append(f"{name:>50} {length:20.6f}{start:20.6f}{start + length:20.6f}{backend:>20}")
    lines += ["", "Event Stats - Name | Avg (ms) | Min (ms) | Max (ms) | Total (ms) | Count", ""]
    return "\n".join(lines)


def _series(values, unit="us"):
    numbers = ",\n".join(f"\t{v}" if isinstance(v, str) else f"\t{v:.6f}" for v in values)
    return [['"raw": [', *numbers.split("\n"), "]"], [f'"unit": "{unit}"']]


def _object(key, members):
    lines = []
    for member in members:
        if lines:
            lines[-1] += ","
        lines += member
    return [f'"{key}": {{', *(f"\t{line}" for line in lines), "}"]
