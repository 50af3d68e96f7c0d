"""The Markdown that the console, mail and chat read: CommonMark with tables, and no raw HTML.

It differs in where `*` marks emphasis. CommonMark reads `2*3*4` as 234 with a slanted 3, and finds no bold
in `**注意：**文字`, since it expects spaces between words.
"""

from collections.abc import Iterator
from functools import cache
from unicodedata import category, east_asian_width
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token

MAX_CHARACTERS = 100_000  # of a message that is sent formatted
MAX_NESTING = 20

_ENDS_A_PHRASE = "，。、；：！？,;:!?%％"


class Parser(MarkdownIt):
    """Links go only to web addresses. Images are off, since showing one would call its server."""

    def __init__(self) -> None:
        super().__init__("js-default", {"html": False, "breaks": True, "maxNesting": MAX_NESTING})
        self.disable("image")
        self.inline.ruler.at("emphasis", _emphasis)

    def validateLink(self, url: str) -> bool:
        return host_of(url) is not None


def host_of(url: str) -> str | None:
    """None unless it is a web address."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    return parts.hostname if parts.scheme in ("http", "https") else None


def as_read(text: str) -> tuple[str, list[str]]:
    """The words that a reader sees, and where the links go. Markup can spell either in other ways."""
    tokens = list(_inline_tokens(_reader().parse(text)))
    words = "".join(it.content if it.tag != "br" and it.type != "inline" else "\n" for it in tokens)
    return words, [str(it.attrs["href"]) for it in tokens if it.type == "link_open"]


@cache
def _reader() -> Parser:
    return Parser()


def _inline_tokens(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        if token.type == "inline":
            yield from (token, *(token.children or ()))


def _emphasis(state: StateInline, silent: bool) -> bool:
    start = state.pos
    if not emphasis.tokenize(state, silent):
        return False
    before = state.src[start - 1] if start else " "
    following = state.src[state.pos : min(state.pos + 2, state.posMax)].ljust(2)
    run = state.delimiters[start - state.pos :]
    if state.src[start] == "*":
        opens, closes = _roles(len(run), before, following[0], run[0].open, run[0].close)
    else:  # an underscore in a path or a link is part of it, as in /__init__.py
        opens = run[0].open and before not in "/.=-?&#"
        closes = run[0].close and not (following[0] in "/.=-?&#" and following[1].isalnum())
    for delimiter in run:
        delimiter.open = opens
        delimiter.close = closes
    return True


def _roles(stars: int, before: str, after: str, opens: bool, closes: bool) -> tuple[bool, bool]:
    """Whether a run of stars may open and close emphasis, given what CommonMark says.

    In doubt it is text: a star that shows is untidy, and one that vanishes changes a figure.
    """
    if stars > 3:  # a mask, as in 138****5678
        return False, False
    if stars == 1:  # beside an operand, it multiplies
        follows_operand = before.isalnum() or category(before) == "Pe" or before in "%％"
        precedes_operand = after.isalnum() or category(after) in ("Ps", "Sc")
        return opens and not follows_operand and not _ends(after), closes and not precedes_operand
    if _is_wide(before) or _is_wide(after):
        return not after.isspace() and not _ends(after), not before.isspace() and not _begins(before)
    is_power = (before.isalnum() or before == ")") and (after.isalnum() or after == "(")
    return opens and not is_power, closes and not (is_power and after.isdigit())


def _is_wide(character: str) -> bool:
    return east_asian_width(character) in ("W", "F")


def _begins(character: str) -> bool:
    return category(character) in ("Ps", "Pi")


def _ends(character: str) -> bool:
    return category(character) in ("Pe", "Pf") or character in _ENDS_A_PHRASE
