"""Numbers as people write them: 54,320, 54.3k, 5.43万, 五万四千三, fifty-four thousand."""

import re

_ONES = "zero one two three four five six seven eight nine ten eleven twelve"
_TEENS = "thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = dict(zip(f"{_ONES} {_TEENS} {_TENS}".split(), [*range(20), *range(20, 100, 10)], strict=True))
_SMALL_UNITS = {"十": 10, "百": 100, "千": 1000, "hundred": 100}
_LARGE_UNITS = {
    **dict.fromkeys(("k", "thousand"), 1e3),
    **dict.fromkeys(("万", "w"), 1e4),
    **dict.fromkeys(("m", "mn", "million"), 1e6),
    "亿": 1e8,
    **dict.fromkeys(("b", "bn", "billion"), 1e9),
    "trillion": 1e12,
}
_CHINESE_DIGITS = str.maketrans("零〇一二两三四五六七八九点", "001223456789.", ",多余")
_NARROW = str.maketrans("％．－＋＠／＄＃＿\u2212\u2011’\xa0\u202f", "%.-+@/$#_--'  ")
_NARROW |= {code + 0xFEE0: code for code in range(128) if chr(code).isalnum()}

_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,6}(?!\d)|\d{1,30})(?:\.\d{1,20})?(?:[eE][-+]?\d\d?\b)?"
_SCALE = "hundred|thousand|million|billion|trillion"
_WORD = "|".join(sorted(NUMBER_WORDS, key=len, reverse=True))
NUMBER = re.compile(
    rf"(?<!\d){_DIGITS}(?: ?[多余]?[百千万亿]{{1,2}}(?![克米瓦卡])(?:\d{{1,4}}[百千万]{{1,2}}){{0,3}}"
    rf"|(?:[kKMBw]|[bm]n)\b|(?i: (?:{_SCALE})\b))?"
    r"|[零一二两三四五六七八九十][零一二两三四五六七八九十百千万亿]{0,24}"
    r"(?:点[零一二三四五六七八九]{1,6}[万亿]{0,2}|[多余][万亿])?"
    rf"|\b(?=[AaEeFfNnOoSsTtZz])(?i:(?:{_WORD}|a(?= (?:{_SCALE})))"
    rf"(?:(?:[ -]|(?<=dred) and )(?:{_WORD}|{_SCALE})\b){{0,12}})\b",
    re.ASCII,
)
_TOKEN = re.compile(r"\d*\.?\d+(?:e[-+]?\d+)?|[a-z]+|.")
_WIDE_SEPARATOR = re.compile(r"(?<=[０-９])，(?=[０-９]{3}(?![０-９]))|(?<=\d)：(?=\d\d(?![\d,.]))")


def narrow(text: str) -> str:
    """The text with full-width digits, letters and signs in ASCII. Every character keeps its place."""
    if text.isascii():
        return text
    return _WIDE_SEPARATOR.sub(lambda found: chr(ord(found[0]) - 0xFEE0), text).translate(_NARROW)


def blank(found: re.Match[str]) -> str:
    """Hides a match from later patterns. Every character keeps its place."""
    return "\0" * len(found[0])


def read_number(written: str) -> tuple[float, float]:
    """The value of a match of NUMBER, and the worth of its last digit: 54.3k is (54300, 100)."""
    if written.isascii() and written.isdigit():
        return float(written), 1.0
    tokens = _TOKEN.findall(written.lower().translate(_CHINESE_DIGITS))
    total = section = digits = 0.0
    step = unit = 1.0
    for token in tokens:
        if token in _SMALL_UNITS:
            unit = _SMALL_UNITS[token]
            section, step, digits = section + (digits or 1) * unit, step * unit if digits else unit, 0
        elif token in _LARGE_UNITS:
            unit = _LARGE_UNITS[token]
            total = (total + section + digits) * unit if total < unit else total + (section + digits) * unit
            section, step, digits = 0, step * unit, 0
        elif token in NUMBER_WORDS or token == "a":
            digits, step = digits + NUMBER_WORDS.get(token, 1), 1
        elif token[-1].isdigit():
            digits, step = digits + float(token), 10.0 ** -len(token.partition(".")[2])
    if unit >= 100 and len(tokens[-1]) == 1 and tokens[-1].isdigit():  # 五万四 is 54,000
        digits, step = digits * unit / 10, unit / 10
    return total + section + digits, step
