"""Searches a result too large to have been shown.

A million rows hold nearly every short number, so finding one there proves little. A figure counts
only if it shares a row with an id that the answer names, or if no value that differs from it in the
last digit is there too. However dense the data, that lets through under 4% of random figures.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import islice

from agentreach.agent.grounding.figures import Figure
from agentreach.agent.grounding.mentions import Mention, Moment, Name

MAX_SOUGHT = 32
_MAX_ROWS = 20
_MAX_ROW_CHARACTERS = 1000
_NUMBER_END = r"(?![\w:-]|\.\d)"


def scan(chunks: Iterable[str], sought: Mapping[Mention, str], ids: Iterable[str]) -> set[Mention]:
    """Which of the mentions, each given as written, the chunks hold. `ids` point at rows."""
    exact = {m: pattern for m, text in islice(sought.items(), MAX_SOUGHT) if (pattern := _exact(m, text))}
    near = {m: _neighbours(m) for m in exact if isinstance(m, Figure)}
    anchors = [_token(text) for text in islice(ids, 8)] if near else []
    crowded = {m for m, pattern in near.items() if pattern is None}
    found: set[Mention] = set()
    certain: set[Mention] = set()
    for chunk in chunks:
        rows = "\n".join(row for anchor in anchors for row in _rows(chunk, anchor))
        for mention, pattern in list(exact.items()):
            if pattern.search(rows if isinstance(mention, Figure) else chunk):
                certain.add(mention)
                del exact[mention]
            elif isinstance(mention, Figure) and mention not in crowded:
                if (neighbours := near[mention]) and neighbours.search(chunk):
                    crowded.add(mention)
                elif mention not in found and pattern.search(chunk):
                    found.add(mention)
        if not (exact.keys() if anchors else exact.keys() - crowded):
            break
    return certain | (found - crowded)


def _rows(chunk: str, anchor: re.Pattern[str]) -> Iterable[str]:
    for hit in islice(anchor.finditer(chunk), _MAX_ROWS):
        before = chunk[max(0, hit.start() - _MAX_ROW_CHARACTERS) : hit.start()]
        after = chunk[hit.end() : hit.end() + _MAX_ROW_CHARACTERS]
        yield (
            before.rpartition("\n")[2].rpartition("},{")[2]
            + " "
            + after.partition("\n")[0].partition("},{")[0]
        )


def _token(literal: str, rest: str = r"(?![A-Za-z0-9])") -> re.Pattern[str]:
    # The literal comes first and the look-behind after it, so that the search runs at the speed of a find.
    literal = re.escape(literal)
    edge = r"[\w.]" if rest.endswith(_NUMBER_END) else "[A-Za-z0-9]"
    return re.compile(f"{literal}(?<!{edge}{literal}){rest}", re.ASCII)


def _exact(mention: Mention, written: str) -> re.Pattern[str] | None:
    if isinstance(mention, Name):
        start = written.lower().find(mention.needle.lower())
        return _token(written[start:][: len(mention.needle)] if start >= 0 else mention.needle)
    if isinstance(mention, Moment):
        kind, year, month, day = mention.keys[0]
        return _token(f"{year}-{month:02}-{day:02}", "") if kind == "date" and year and day else None
    digits = _digits(mention)
    return _token(digits, ("0*" if "." in digits else r"(?:\.0+)?") + _NUMBER_END)


def _neighbours(figure: Figure) -> re.Pattern[str] | None:
    """What differs from the figure in its last digit that is not zero. A short figure always has some."""
    digits = _digits(figure)
    significant = digits.rstrip("0")
    if len(significant.replace(".", "").lstrip("0")) < 3:
        return None
    zeros = digits[len(significant) :]
    other = f"(?!{significant[-1]})" + rf"\d{zeros}" + ("0*" if "." in digits else r"(?:\.\d+)?")
    return _token(significant[:-1], other + _NUMBER_END)


def _digits(figure: Figure) -> str:
    return f"{figure.value:.6f}".rstrip("0").rstrip(".")
