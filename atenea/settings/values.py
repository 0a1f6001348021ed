"""Values that users write as text: durations, sizes and signal names."""

from __future__ import annotations

import re
import signal
from typing import Self

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(ns|us|µs|ms|s|m|h)")
_DURATION_MAX_S = 2**63 / 1e9
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([kmgt])(i?)b|b)?", re.IGNORECASE)


class Delay(float):
    """Seconds, written like "1h30m" or "250ms". Zero is allowed."""

    @classmethod
    def parse(cls, written: object) -> Self:
        if written == "0":
            return cls(0)
        if not isinstance(written, str) or not written or _DURATION_PART.sub("", written):
            raise ValueError(
                f'{written!r:.60} is not a duration; write it like "30s", "250ms" or "1h30m" '
                "(units: ns, us, ms, s, m, h)"
            )
        parts = _DURATION_PART.findall(written)
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
        if seconds > _DURATION_MAX_S:
            raise ValueError(f"{written!r} is longer than the longest duration, 292 years")
        return cls(seconds)

    def __str__(self) -> str:
        return format_duration(self)


class Duration(Delay):
    """A `Delay` above zero."""

    @classmethod
    def parse(cls, written: object) -> Self:
        seconds = super().parse(written)
        if seconds <= 0:
            raise ValueError(f"{written!r} must be above zero")
        return seconds


class Size(int):
    """Bytes, written as a number or like "10MiB" or "2GB"."""

    @classmethod
    def parse(cls, written: object) -> Self:
        match = _SIZE.fullmatch(str(written))
        if not match:
            raise ValueError(f'{written!r} is not a size; write it like "512KiB", "10MiB" or "2GB"')
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = cls(float(number) * (1024 if binary else 1000) ** power)
        if size <= 0:
            raise ValueError(f"{written!r} must be above zero")
        return size

    def __str__(self) -> str:
        for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
            if self % 1024**power == 0:
                return f"{self // 1024**power}{unit}"
        return f"{int(self)}B"


class Signal(int):
    """A signal, written like "TERM", "SIGTERM" or 15."""

    @classmethod
    def parse(cls, written: object) -> Self:
        name = str(written).upper().removeprefix("SIG")
        try:
            return cls(
                signal.Signals(int(name)) if name.isdigit() else signal.Signals[f"SIG{name}"]
            )
        except (KeyError, ValueError):
            raise ValueError(
                f"{written!r} is not a signal; the usual ones are TERM, INT, HUP, QUIT, USR1, "
                "USR2 and KILL"
            ) from None

    def __str__(self) -> str:
        return signal.Signals(int(self)).name.removeprefix("SIG")


def check_absolute(key: str, path: str) -> None:
    """For a path that a service reads long after, and far from, the shell that wrote it."""
    if path and (not path.startswith("/") or "\0" in path):
        raise ValueError(f'{key}: write an absolute path, or "" for the default')


def format_duration(seconds: float) -> str:
    """In the form that `Delay.parse` reads back: "6h0m0s", "1.5s", "80ms"."""
    if 0 < seconds < 1:
        unit = next((unit for unit in ("ms", "µs") if seconds >= _SECONDS[unit]), "ns")
        return f"{seconds / _SECONDS[unit]:.6g}{unit}"
    minutes, rest = divmod(round(seconds, 6), 60)
    hours, minutes = divmod(int(minutes), 60)
    lead = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{lead}{round(rest, 6):.8g}s"
