"""Which row of a table a figure in an answer was taken from."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from agentreach.grounding.facts import Facts
from agentreach.grounding.figures import Figure
from agentreach.grounding.mentions import find_mentions
from agentreach.grounding.numerals import narrow
from agentreach.grounding.record import Evidence

_STATEMENT = re.compile(r"[\n。；;]|\.\s")
_CELLS = Facts(Evidence("", None))


@dataclass
class _Search:
    text: str
    figure: Figure | None
    beside: str  # the statements that hold it, without it
    row: int | None = None
    score: int = -1

    def offer(self, number: int, row: dict[str, Any]) -> None:
        """The row wins that has most of its other cells named beside it. A tie has no winner."""
        words = {narrow(cell).lower() for cell in row.values() if isinstance(cell, str) and len(cell) > 1}
        words |= {str(cell) for cell in row.values() if type(cell) is int}
        score = sum(_is_named(word, self.beside) for word in words)
        if score >= self.score:
            self.row = number if score > self.score else None
            self.score = score


def rows_of(texts: Sequence[str], answer: str, rows: Iterable[dict[str, Any]], count: int) -> dict[str, int]:
    """Each figure's or id's row, from 0. One that fits no row, or several as well, is left out."""
    statements = _STATEMENT.split(narrow(answer).lower())
    searches = [_search(text, statements) for text in texts]
    figures = [(it, it.figure) for it in searches if it.figure]
    others = [it for it in searches if not it.figure]
    for number, row in enumerate(rows):
        values = [abs(it.value) for name, cell in row.items() if (it := _CELLS.number(name, cell))]
        for search, figure in figures:
            if any(map(figure.covers, values)):
                search.offer(number, row)
        cells = narrow("\n".join(map(str, row.values()))).lower() if others else ""
        for search in others:
            if _is_named(search.text, cells):
                search.offer(number, row)
    return {
        text: it.row
        for text, it in zip(texts, searches, strict=True)
        if it.row is not None
        if it.score or not (it.figure and it.figure.value == count)  # "120 orders" counts the rows
    }


def _search(text: str, statements: Sequence[str]) -> _Search:
    written = narrow(text).lower()
    figure = next((it for it in find_mentions(text) if isinstance(it, Figure)), None)
    beside = " ".join(it.replace(written, " ") for it in statements if _is_named(written, it))
    return _Search(written, figure, beside)


def _is_named(word: str, text: str) -> bool:
    """As a whole, so that 12 is not found in 120. Chinese has no spaces to go by."""
    start = text.find(word)
    while start >= 0:
        end = start + len(word)
        if not (_joins(text[start - 1 : start], word[:1]) or _joins(word[-1:], text[end : end + 1])):
            return True
        start = text.find(word, start + 1)
    return False


def _joins(left: str, right: str) -> bool:
    return all(it.isascii() and it.isalnum() for it in (left, right))
