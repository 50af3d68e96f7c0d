"""Finds what an answer states: ids, dates, times and figures. Each pass blanks out what it took."""

import re
from bisect import bisect_right

from msgspec import Struct
from msgspec.structs import replace

from agentreach.agent.grounding.figures import Figure, read_figure
from agentreach.agent.grounding.markup import blank, without_code
from agentreach.agent.grounding.moments import Key, take_moments
from agentreach.agent.grounding.numerals import NUMBER, narrow, read_number
from agentreach.agent.grounding.vocabulary import FILE_TYPES


class Name(Struct, frozen=True):
    """An id. A `literal` one is matched with its punctuation; any other by its letters and digits."""

    start: int
    end: int
    needle: str
    literal: bool = False


class Moment(Struct, frozen=True):
    start: int
    end: int
    keys: tuple[Key, ...]


Mention = Name | Moment | Figure

_HANDLE = re.compile(r"\$r\d+(?:\.[A-Za-z_]\w*|\[\d+\])*|\br\d\d?\b|\[\^?\d\d?\]|\b24/7\b", re.ASCII)
_NUMBERING = re.compile(
    r"(?m)^[ \t>#*|-]{0,12}\d{1,3}(?:[.)](?!\d)|[、）]|(?:\.\d\d?)+\. )|(?<![\w.])[(（]\d\d?[)）]"
    r"|(?<=[:;,：；，。] )\d[.)] |(?<=[:;：；，。])\d[.、)）](?!\d)|\d\ufe0f?\u20e3",
    re.ASCII,
)
_FIRST_CELL = re.compile(r"(?m)^\| *(\d{1,3}) *(?=\|)", re.ASCII)
_URL = re.compile(r"https?://(\w[!#-&*-;=?-Z_a-z~]*[\w/=])", re.ASCII)
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[A-Za-z]{2,24}", re.ASCII)
_EXTENSION = re.compile(rf"\.(?:{'|'.join(FILE_TYPES)})\b(?!\.\w|\()", re.ASCII | re.I)
_FILE = re.compile(
    r"(?<![\w./\\-])(?:[\w.~-]{0,80}[/\\]){0,12}([\w.-]{0,160}?)"
    rf"(?<![\s*`\"'(（,、])(?:\.(?:{'|'.join(FILE_TYPES)}))+\b(?!\.\w|\()",
    re.ASCII | re.I,
)
_CHINESE_STEM = re.compile(r"(?:(?![到为至是在了和的叫见])[一-鿿]){1,20}$")
_CODE = re.compile(
    r"(?<![\w.])(?:v?(?P<dotted>\d{1,4}(?:\.\d{1,4}){2,3})\b"
    r"|(?:\+\d{1,3}[ -]?)?(?:\(\d{3,4}\) ?\d{3,4}[ -]|0\d{2,3}[ -]\d{3,4}[ -]?|\d{3}[ -]\d{3,4}-)\d{4}\b"
    r"|(?:\d{12,}|0\d{3,})(?![\w-]|\.\d)"
    r"|(?P<mixed>[A-Za-z0-9]++(?:[-_][A-Za-z0-9]++|\.\d++)*+))",
    re.ASCII,
)
# A quantity with its unit, or a term of the trade, although it mixes letters and digits.
_QUANTITY = re.compile(
    r"(?:USD|EUR|RMB|CNY|No|x)?[\d.]+(?:[A-Za-z]{0,7}|e-?\d+)(?:-[\d.]+[A-Za-z]{0,3}|-[A-Za-z]+)*"
)
_TERM = re.compile(
    r"[A-Za-z]+\d[A-Za-z]*|[23][DG]|[45][Gx]x?|2FA|[pP]\d\d|x86(?:[-_]64)?|(?:Q[1-4]|H[12]|FY)-?\d+"
    r"|[a-z]\d\d[a-z]"
    r"|(?i:(?:utf|sha|aes|rsa|iso|rfc|covid|gpt|top|step|tier|base|u?int|float|arm|amd|win|https?|tls|utc|gmt)"
    r"[-_]?[\d.-]+[a-z]?)"
)
_SCALE_HEADING = re.compile(r"(?:[(（](?:in |[$€£¥])?|单位[:：])(万|亿|[kKM]\b|thousand|million)")
_PROPOSAL = re.compile(
    r"(?i:\b(?:suggest|recommend|propos|consider\b|for example|e\.g\."
    r"|shall I|should I|would you like|want me to)"
    r"|建议|例如|比如|要不要|是否需要)"
    r"(?:(?! because| since| as | given|因为|由于)(?:[^\n,.;:?，。；：？(（]|[.,](?=\d))){0,120}",
    re.ASCII,
)


def find_mentions(answer: str) -> list[Mention]:
    text = _HANDLE.sub(blank, without_code(narrow(answer)))
    text = _NUMBERING.sub(blank, _without_row_numbers(text))
    text, names = _take_addresses(text)
    text, moments = take_moments(text)
    text, codes = _take_codes(text)
    found: list[Mention] = [*names, *codes, *_figures(text)]
    found += [Moment(start, end, tuple(keys)) for start, end, keys in moments]
    return sorted(found, key=lambda mention: mention.start)


def _without_row_numbers(text: str) -> str:
    previous = 0

    def take(cell: re.Match[str]) -> str:
        nonlocal previous
        counts_on = int(cell[1]) in (1, previous + 1)
        previous = int(cell[1]) if counts_on else 0
        return blank(cell) if counts_on else cell[0]

    return _FIRST_CELL.sub(take, text) if "|" in text else text


def _take_addresses(text: str) -> tuple[str, list[Name]]:
    names: list[Name] = []

    def take(found: re.Match[str]) -> str:
        names.append(Name(*found.span(), found[found.lastindex or 0].rstrip("/").lower(), literal=True))
        return blank(found)

    def take_file(found: re.Match[str]) -> str:
        # Chinese has no spaces, so where a Chinese name begins is a guess: only its end must match.
        start, end = found.span(1)[0], found.end()
        stem = _CHINESE_STEM.search(text, max(0, start - 20), start)
        if stem or found[1]:
            needle = text[start:end] if found[1] or not stem else stem[0][-2:] + text[start:end]
            names.append(Name(stem.start() if stem else found.start(), end, needle.lower(), literal=True))
        return blank(found)

    text = _URL.sub(take, text)
    if "@" in text:
        text = _EMAIL.sub(take, text)
    return _FILE.sub(take_file, text) if _EXTENSION.search(text) else text, names


def _take_codes(text: str) -> tuple[str, list[Name]]:
    names: list[Name] = []

    def take(found: re.Match[str]) -> str:
        if mixed := found["mixed"]:
            if mixed.isalpha() or not any(map(str.isdigit, mixed)):
                return mixed
            if len(mixed) < 40 and _TERM.fullmatch(mixed):
                return blank(found)
            if len(mixed) < 40 and _QUANTITY.fullmatch(mixed):
                return mixed
        names.append(Name(*found.span(), found["dotted"] or found[0]))
        return blank(found)

    return _CODE.sub(take, text), names


def _figures(text: str) -> list[Figure]:
    # What the answer proposes ("I suggest ordering 200") is no statement of fact.
    edges = [edge for found in _PROPOSAL.finditer(text) for edge in found.span()]
    spans = (found.span() for found in NUMBER.finditer(text) if bisect_right(edges, found.start()) % 2 == 0)
    figures = [figure for span in spans if (figure := read_figure(text, *span))]
    if heading := _SCALE_HEADING.search(text):
        scale = read_number("1" + heading[1])[0]
        return [replace(figure, scales=(*figure.scales, scale)) for figure in figures]
    return figures
