"""The text of what a person passes on: a quoted message, a card, a shared document and the like."""

from collections.abc import Collection, Iterator
from typing import Any


def words_in(value: Any, keys: Collection[str], key: str = "") -> Iterator[str]:
    """The texts under those keys, at any depth. `key` is the one that `value` stands under."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from words_in(item, keys, name)
    elif isinstance(value, list):
        for item in value:
            yield from words_in(item, keys, key)
    elif isinstance(value, str) and key in keys:
        yield value
