"""Finds what a text states: ids, dates, times and figures. Each pass blanks out what it took."""

import re
from typing import NamedTuple

from agentreach.grounding.figures import Figure, read_figure
from agentreach.grounding.moments import Key, take_moments
from agentreach.grounding.numerals import NUMBER, blank, narrow, read_number


class Name(NamedTuple):
    """An id, in lower case."""

    start: int
    end: int
    needle: str


class Moment(NamedTuple):
    start: int
    end: int
    keys: tuple[Key, ...]


Mention = Name | Moment | Figure

_FILE_TYPES = (
    "xlsx?|[ct]sv|pdf|docx?|pptx|txt|md|jsonl?|xml|ya?ml|toml|html|log|zip|gz|png|jpe?g|svg|mp4|parquet|sql"
)
_PROGRAM = re.compile(
    r"```(?!(?:jsonl?|[ct]sv|yaml|te?xt|plaintext|markdown|md)\b)\w.*?(?:```|\Z)"
    r"|`(?=[^`\n]*?(?:\w\(|\w ?[=<>]| --?[a-z]|SELECT|\* \*))(?<![\w*]`)[^`\n]+`",
    re.S,
)
_STATES_NOTHING = re.compile(
    r"\$r\d+(?:\.[A-Za-z_]\w*|\[\d+\])*|\br\d\d?\b|\[\^?\d\d?\]|\b24/7\b|\d{3}(?=\*{4}\d)"  # handles, masks
    r"|(?<=\]\()(?:table|image)\d\d?(?=\))"  # the place of one in a mail
    r"|(?m:^[ \t>#*|-]{0,12}\d{1,3}(?:[.)](?!\d)|[、）]|(?:\.\d\d?)+\. )|^\| *\d\d? *(?=\|))"  # numbering
    r"|(?<![\w.])[(（]\d\d?[)）]|(?<=[:;,：；，。] )\d[.)] |(?<=[:;：；，。])\d[.、)）](?!\d)|\d\ufe0f?\u20e3"
    # What the writer proposes or thinks ("I suggest ordering 200") is no statement of fact.
    r"|(?:(?i:\b(?:suggest|recommend|propos|consider\b|for example|e\.g\.|such as|format\b|like(?= .?#)"
    r"|confidence)|建议|例如|比如|置信度|把握)|(?P<offer>(?i:\b(?:shall I|should I|want me to))|要不要"
    r"|是否需要)),?:?(?:(?! because| since| as | given|因为|由于)(?:[^\n,.;:?，。；：？(（]|[.,:](?=\d)"
    r"|[,，] ?(?=and then|then |并|再|先|每[天日周月]|留出|预留))){0,120}",
    re.ASCII,
)
_RECORD_ID = re.compile(r"(#[A-Z]*\d{4,}|\b[A-Z]{1,4}-?\d{3,}(?:-\d+)*)(?![\w.-]\w|\w)", re.ASCII)
_ADDRESS = re.compile(
    r"https?://(\w[!#-&*-;=?-Z_a-z~]*[\w=])"
    r"|(?<![\w.+-])([\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[A-Za-z]{2,24})"
    # Chinese has no spaces, so where a Chinese file name begins is a guess: only its end must match.
    rf"|(?<![\w./\\-])(?:[\w.~-]{{0,80}}[/\\]){{0,12}}([\w.-]{{1,160}}?\.(?:{_FILE_TYPES})\b)(?!\.\w|\()"
    rf"|([一-鿿]{{1,2}}\.(?:{_FILE_TYPES})\b)",
    re.ASCII,
)
_CODE = re.compile(
    r"(?<![\w.])(?:v?(?P<version>\d{1,4}(?:\.\d{1,4}){2,3})\b|(?:\+\d{1,3}[ -]?)?(?:\(\d{3,4}\) ?\d{3,4}[ -]"
    r"|0\d{2,3}[ -]\d{3,4}[ -]?|\d{3}[ -]\d{3,4}-)\d{4}\b|(?:\d{10,}|0\d{3,}|(?<=#)\d{3,})(?![\w-]|\.\d)"
    r"|(?P<mixed>(?=[\w-]{0,80}\d)[A-Za-z0-9]++(?:[-_][A-Za-z0-9]++|\.\d++)*+))",
    re.ASCII,
)
# A quantity with its unit, or a term of the trade, although it mixes letters and digits.
_QUANTITY = re.compile(
    r"(?:USD|EUR|RMB|CNY|No|x)?[\d.]+(?:[a-z]{0,7}|[A-Z][A-Za-z]{0,2}|e-?\d+)(?:-[\d.]+[A-Za-z]{0,3}"
    r"|-[A-Za-z]+)*"
)
_TERM = re.compile(
    r"[A-Za-z]{1,3}\d[A-Za-z]?|[23][DG]|[45][Gx]x?|2FA|[pP]\d\d|x86(?:[-_]64)?|(?:Q[1-4]|H[12]|FY)-?\d+"
    r"|\d{4}-?[QH]\d|(?i:(?:utf|sha|aes|rsa|iso|rfc|covid|gpt|top|step|tier|base|u?int|float|arm|amd|win"
    r"|https?|tls|utc|gmt)[-_]?[\d.-]+[a-z]?)"
)
_SCALE_HEADING = re.compile(r"(?:[(（](?:in |[$€£¥])?|单位[:：] ?)(万|亿|[kKM]\b|thousand|million)")


def without_programs(text: str) -> str:
    """Data in a code block is still something that the text states."""
    return _PROGRAM.sub(blank, text) if "`" in text else text


def _blank_but_records(match: re.Match[str]) -> str:
    """An offer chooses its amounts, but the order that it would act on must exist."""
    parts = _RECORD_ID.split(match[0]) if match["offer"] else [match[0]]
    return "".join(it if n % 2 else "\0" * len(it) for n, it in enumerate(parts))


def find_mentions(text: str) -> list[Mention]:
    found: list[Mention] = []

    def take_address(match: re.Match[str]) -> str:
        found.append(Name(*match.span(), match[match.lastindex or 0].lower()))
        return blank(match)

    def take_code(match: re.Match[str]) -> str:
        mixed = (match["mixed"] or "")[:40]
        if not _TERM.fullmatch(mixed):
            if _QUANTITY.fullmatch(mixed) or mixed.isalpha():
                return match[0]
            found.append(Name(*match.span(), (match["version"] or match[0]).lower()))
        return blank(match)

    text = _STATES_NOTHING.sub(_blank_but_records, without_programs(narrow(text)))
    if re.search(r"\.[A-Za-z]|://", text):
        text = _ADDRESS.sub(take_address, text)
    text, moments = take_moments(text)
    found += [Moment(start, end, tuple(keys)) for start, end, keys in moments]
    text = _CODE.sub(take_code, text)
    heading = _SCALE_HEADING.search(text)
    scales = (read_number("1" + heading[1])[0],) if heading else ()
    figures = filter(None, (read_figure(text, *number.span()) for number in NUMBER.finditer(text)))
    found += [figure._replace(scales=figure.scales + scales) for figure in figures]
    return sorted(found, key=lambda mention: mention.start)
