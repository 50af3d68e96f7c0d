"""The names of a table's columns."""

from collections.abc import Iterable, Iterator
from itertools import count


def distinct(names: Iterable[str]) -> list[str]:
    """`id, id` becomes `id, id_2`, so that no column hides another in a row."""
    given = list(names)
    taken = set(given)
    result = []
    suffixes: dict[str, Iterator[int]] = {}
    for name in given:
        if name in suffixes:
            name = next(it for number in suffixes[name] if (it := f"{name}_{number}") not in taken)
            taken.add(name)
        suffixes[name] = count(2)
        result.append(name)
    return result
