"""Finding what is left of a secret that was shortened, as by `token[:12]` or in Pydantic's errors."""

import re
from collections.abc import Iterable, Iterator

from agentreach.core.spellings import is_ordinary

CUT_MARKS = ("…", "...", "***")

_CUT = re.compile(r"…+|\.{3,}|\*{3,}")
_EDGE = "\x01"  # stands between two spellings
# How many characters of a secret can be told from ordinary text:
_LEAST_AT_CUT = 6  # its start or end, at a cut in an error or at one of our own cuts
_LEAST_AT_CUT_IN_DATA = 10  # the same in data, where "sk-proj-..." may be an example
_LEAST_ANYWHERE = 12
_WINDOW = 8
_TOKEN_LIKE = re.compile(rf"[!-~]{{{_LEAST_ANYWHERE},}}")
_MAX_SEARCHED_CHARACTERS = 20_000  # for pieces with no mark beside them

Span = tuple[int, int]


class Pieces:
    def __init__(self, spellings: Iterable[str]) -> None:
        self._all = _EDGE.join(["", *spellings, ""])

    def at_cuts(self, text: str, *, is_data: bool) -> Iterator[Span]:
        for cut in _CUT.finditer(text):
            least = _LEAST_AT_CUT_IN_DATA if is_data and cut[0] != "…" else _LEAST_AT_CUT
            before, after = cut.span()
            if before >= least and text[before - least : before] in self._all:
                start = self._start_of(text, before - least, before)
                if self._is_telling(text[start:before], _EDGE + text[start:before]):
                    yield start, before
            if after + least <= len(text) and text[after : after + least] in self._all:
                end = self._end_of(text, after, after + least)
                if self._is_telling(text[after:end], text[after:end] + _EDGE):
                    yield after, end

    def anywhere(self, text: str) -> Iterator[Span]:
        end = 0
        for word in _TOKEN_LIKE.finditer(text, 0, _MAX_SEARCHED_CHARACTERS):
            # A piece that is long enough covers one of these windows.
            for place in range(word.start(), word.end() - _WINDOW + 1, _LEAST_ANYWHERE - _WINDOW + 1):
                if place >= end and text[place : place + _WINDOW] in self._all:
                    end = self._end_of(text, place, place + _WINDOW)
                    start = self._start_of(text, place, end)
                    if end - start >= _LEAST_ANYWHERE and not is_ordinary(text[start:end]):
                        yield start, end

    def _is_telling(self, piece: str, at_edge: str) -> bool:
        is_word = piece.isalpha() and piece[1:].islower() and is_ordinary(piece)
        return not is_word and (len(piece) >= _LEAST_ANYWHERE or at_edge in self._all)

    def _start_of(self, text: str, start: int, end: int) -> int:
        while start and text[start - 1 : end] in self._all:
            start -= 1
        return start

    def _end_of(self, text: str, start: int, end: int) -> int:
        while end < len(text) and text[start : end + 1] in self._all:
            end += 1
        return end
