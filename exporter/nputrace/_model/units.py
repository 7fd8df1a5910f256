"""How figures are written for people."""

from dataclasses import dataclass

_UNITS = ((10**10, 10**9, "s"), (10**6, 10**6, "ms"), (10**4, 10**3, "µs"), (0, 1, "ns"))
_PREFIXES = ((10**12, "T"), (10**9, "G"), (10**6, "M"), (10**3, "k"))


@dataclass(frozen=True, slots=True)
class Unit:
    """One unit and one precision for all the times of an inference, so that they compare."""

    name: str
    size_ns: int
    decimals: int

    @classmethod
    def for_latency(cls, latency_ns: float) -> "Unit":
        size_ns, name = next((size, name) for least, size, name in _UNITS if latency_ns >= least)
        digits = len(str(int(latency_ns / size_ns)))
        return cls(name, size_ns, 0 if size_ns == 1 else max(4 - digits, 2))

    def __call__(self, time_ns: float, signed: bool = False) -> str:
        return f"{_number(time_ns / self.size_ns, self.decimals, signed)} {self.name}"


def percent(fraction: float, signed: bool = False) -> str:
    return f"{_number(fraction * 100, 1, signed)}%"


def memory(size_bytes: int) -> str:
    size, name = (2**20, "MiB") if size_bytes >= 2**20 else (2**10, "KiB")
    return f"{size_bytes / size:,.1f} {name}"


def count(number: float) -> str:
    """Format a count. A mean that is no whole number gets two decimals."""
    return f"{number:,.0f}" if number == round(number) else f"{number:,.2f}"


def quantity(number: float) -> str:
    """Write a large count to three digits, such as 1.81 G."""
    size, prefix = next(((s, p) for s, p in _PREFIXES if number >= 0.9995 * s), (1, ""))
    return f"{rate(number / size)} {prefix}" if prefix else f"{number:,.0f}"


def rate(number: float) -> str:
    """Write a number to three digits, or to all of those before its point."""
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _number(value: float, decimals: int, signed: bool) -> str:
    if value and not round(value, decimals):
        return f"<{10**-decimals:.{decimals}f}"
    return f"{value:{'+' if signed else ''},.{decimals}f}"
