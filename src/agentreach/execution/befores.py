"""Telling whether the "before" of a preview is the one that a person saw.

A fingerprint is two hashes. The second leaves out readings of the clock, and one match is enough. So the
time at which a preview was taken is no change, and neither is a stored time that was recent at only one look.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from agentreach.core import codec
from agentreach.core.zones import local_time

_CLOCK_SECONDS = 12  # longer than a hook may take
_TIME_OF_DAY = re.compile(r"(?<![\d:])(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?")
_EPOCH = re.compile(r"(?<![\d.])1\d{9}(?:\d{3}){0,3}(?:\.\d+)?(?!\d)")


def has_before(preview: Any) -> bool:
    return isinstance(preview, dict) and "before" in preview


def fingerprint(preview: Any, unsteady: Collection[str], moments: Sequence[float], zone: str | None) -> str:
    """Empty if there is no "before". `moments` are when it was taken, by each clock that a hook may read."""
    if not has_before(preview):
        return ""
    exact = codec.to_text(_steady(preview["before"], "", unsteady))
    return f"{codec.digest(exact)[:16]}.{codec.digest(_without_clock(exact, moments, zone))[:16]}"


def is_same(one: str, other: str) -> bool:
    return any(a == b for a, b in zip(one.split("."), other.split("."), strict=False))


def differing(one: Any, other: Any) -> set[str]:
    """The places in "before" at which two previews differ."""
    if not (has_before(one) and has_before(other)) or one["before"] == other["before"]:
        return set()
    return {place for place, _ in set(_leaves(one["before"])) ^ set(_leaves(other["before"]))}


def values(preview: Any, at: Callable[[str], bool] = lambda place: True) -> Counter[str]:
    """Short hashes of the values in "before" and how often each occurs, with no word of where they stand."""
    leaves = _leaves(preview["before"]) if has_before(preview) else ()
    return Counter(codec.digest(text)[:10] for place, text in leaves if at(place))


def _leaves(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """The items of a list share one place."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{place}/{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, f"{place}/*")
    else:
        yield place, codec.to_text(value)


def _steady(value: Any, place: str, unsteady: Collection[str]) -> Any:
    """With keys and rows in one order, since a database gives rows in any."""
    if isinstance(value, dict):
        return {key: _steady(value[key], f"{place}/{key}", unsteady) for key in sorted(value)}
    if isinstance(value, list):
        items = [_steady(item, f"{place}/*", unsteady) for item in value]
        return sorted(items, key=codec.encode) if all(isinstance(it, dict) for it in items) else items
    return None if place in unsteady else value


def _without_clock(text: str, moments: Sequence[float], zone: str | None) -> str:
    seconds = {int(moment) - ago for moment in moments for ago in range(-1, _CLOCK_SECONDS)}
    times = [local_time(second, name) for second in seconds for name in {zone, None, "UTC"}]
    readings = {(it.hour, it.minute, last) for it in times for last in (it.second, None)}

    def time_of_day(match: re.Match[str]) -> str:
        reading = (int(match[1]), int(match[2]), int(match[3]) if match[3] else None)
        return "now" if reading in readings else match[0]

    return _EPOCH.sub(
        lambda it: "now" if int(it[0][:10]) in seconds else it[0], _TIME_OF_DAY.sub(time_of_day, text)
    )
