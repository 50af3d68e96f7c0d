"""Searches a result too large to have been shown.

A million rows hold nearly every short number, so finding one there proves little. A figure counts only if
it shares a row with an id that the text names, or if no value that differs in its last digit is there too.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from agentreach.grounding.figures import Figure
from agentreach.grounding.mentions import Mention, Moment

MAX_SOUGHT = 32
_END = r"(?![\w:-]|\.\d)"


def scan(chunks: Iterable[str], sought: Mapping[Mention, str], ids: Sequence[str]) -> set[Mention]:
    """Which of the mentions, each given as written, the chunks hold."""
    exact = {it: _exact(it, written) for it, written in islice(sought.items(), MAX_SOUGHT)}
    near = {it: _neighbours(it) for it in exact if isinstance(it, Figure)}
    anchors = [_token(text, r"(?![A-Za-z0-9])") for text in ids[:8]] if near else []
    found, certain, crowded = set[Mention](), set[Mention](), set[Mention]()
    for chunk in chunks:
        rows = "\n".join(_row(chunk, hit) for it in anchors for hit in islice(it.finditer(chunk), 20))
        for mention in exact.keys() - certain:
            if exact[mention].search(rows if mention in near else chunk):
                certain.add(mention)
            elif isinstance(mention, Figure) and mention not in crowded:
                crowded |= {mention} if near[mention].search(chunk) else set()
                found |= {mention} if exact[mention].search(chunk) else set()
    return certain | (found - crowded)


def _row(chunk: str, hit: re.Match[str]) -> str:
    before, after = chunk[max(0, hit.start() - 1000) : hit.start()], chunk[hit.end() : hit.end() + 1000]
    return re.split(r"\n|\},\{", before)[-1] + " " + re.split(r"\n|\},\{", after)[0]


def _token(literal: str, rest: str) -> re.Pattern[str]:
    # The literal comes first and the look-behind after it, so that the search runs at the speed of a find.
    edge = r"[\w.]" if rest.endswith(_END) else "[A-Za-z0-9]"
    return re.compile(f"{re.escape(literal)}(?<!{edge}{re.escape(literal)}){rest}", re.ASCII)


def _exact(mention: Mention, written: str) -> re.Pattern[str]:
    if isinstance(mention, Figure):
        digits = f"{mention.value:.15g}"
        return _token(digits, ("0*" if "." in digits else r"(?:\.0+)?") + _END)
    if isinstance(mention, Moment) and mention.keys[0][0] == "date":
        return re.compile("-{2:02}-{3:02}".format(*mention.keys[0]))
    return _token(written, r"(?![A-Za-z0-9])")


def _neighbours(figure: Figure) -> re.Pattern[str]:
    """What differs from the figure in its last digit that is not zero. A short figure always has some."""
    digits = f"{figure.value:.15g}"
    significant = digits.rstrip("0")
    if len(significant.replace(".", "").lstrip("0")) < 3:
        return re.compile("")
    rest = digits[len(significant) :] + ("0*" if "." in digits else r"(?:\.\d+)?")
    return _token(significant[:-1], rf"(?!{significant[-1]})\d{rest}{_END}")
