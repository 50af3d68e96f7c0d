"""Reading a .po file. Nothing is compiled, so nothing can be stale."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_STRINGS = r'((?:\s*"(?:[^"\\\n]++|\\.)*+")+)'
_ENTRY = re.compile(rf"^msgctxt{_STRINGS}\s*msgid{_STRINGS}\s*msgstr{_STRINGS}", re.MULTILINE)


def path_of(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.po")


def entries(name: str) -> Iterator[tuple[str, str, str]]:
    """Each entry's key, its source text and its translation."""
    for key, source, translation in _ENTRY.findall(path_of(name).read_text("utf-8")):
        yield _unquoted(key), _unquoted(source), _unquoted(translation)


@cache
def templates(code: str) -> dict[str, str]:
    """By key. The English catalogue has source texts alone."""
    return {key: translation or source for key, source, translation in entries(code)}


def _unquoted(strings: str) -> str:
    if "\\" not in strings:  # as in nearly all, and every start reads the whole English catalogue
        return "".join(strings.split('"')[1::2])
    return "".join(json.loads(line) for line in strings.strip().split("\n"))
