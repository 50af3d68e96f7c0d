"""Counts, lengths of time and sizes in words."""

from agentreach.i18n import phrase

_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_BYTES = {"GB": 1e9, "MB": 1e6, "KB": 1e3}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    for unit, length in _SECONDS.items():
        if seconds >= length:
            return phrase(f"duration.{unit}", number=f"{seconds / length:.1f}".removesuffix(".0"))
    return phrase("duration.milliseconds", number=f"{seconds * 1000:.0f}" if seconds >= 0.001 else "<1")


def size(number: int) -> str:
    for unit, least in _BYTES.items():
        if number >= least:
            return f"{number / least:.1f}\u00a0{unit}"
    return f"{number}\u00a0B"
