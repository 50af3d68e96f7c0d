"""Numbers as people write them."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

DecimalMark = Literal[".", ","]

DIGITS = 15  # a longer whole number is an id

_CURRENCY = (
    r"(?:(?:US|HK|NT|AU?|CA?|NZ|S|R|MX)?\$|[¢£¥฿\u20a0-\u20c0元円원]|人民币|[美港欧日]元|zł|Kč|kr\.?|руб\.?|Rs\.?"
    r"|USD|EUR|GBP|CNY|RMB|JPY|KRW|HKD|TWD|SGD|AUD|CAD|CHF|INR|RUB|PLN|BRL|SEK|NOK|DKK)"
)
_SIGNS = {
    "¥": "元 円 人民币 RMB CNY JPY",
    "$": "US$ USD",
    "€": "EUR",
    "£": "GBP",
    "₩": "원 KRW",
    "₽": "руб руб. RUB",
}
_SAME_CURRENCY = {name: sign for sign, names in _SIGNS.items() for name in names.split()}
_POWERS = {"%": -2, "‰": -3, "千": 3, "万": 4, "萬": 4, "百万": 6, "千万": 7, "亿": 8, "億": 8, "万亿": 12}
_FORM = re.compile(
    rf"(?P<sign>[-+])? *(?:{_CURRENCY} *)?(?P<open>\( *)?(?:{_CURRENCY} *)?(?P<inner_sign>[-+] *)?"
    r"(?P<digits>[\d.,](?:[\d.,' ]*\d)?)(?P<exponent>[eE][-+]\d{1,3}|e\d{1,2}|E\d{1,3})?"
    rf"(?P<last_sign>-)? *(?P<power>{'|'.join(_POWERS)})?(?: *{_CURRENCY})?"
    rf"(?(open) *\)(?: *{_CURRENCY}|(?P<late>%))?)",
    re.ASCII,
)
_ZERO = re.compile(rf"{_CURRENCY} *[-–—]|[-–—] *{_CURRENCY}")  # as the Accounting format shows it
_DIGITS = {
    mark: re.compile(
        rf"(0?|[1-9]\d*|[1-9]\d{{0,2}}([{other}' ])\d{{3}}(?:\2\d{{3}})*|[1-9]\d?(?:,\d\d)+,\d{{3}})"
        rf"(?:[{mark}](\d+))?"
    )
    for mark, other in (".,", ",.")
}
_PLAIN = re.compile(rf"-?(?:0|[1-9][0-9]{{0,{DIGITS - 1}}})(\.[0-9]+)?")
# A phone number, an IP address, an item of a list, a part such as 12E3, an id that Excel has cut short.
_CODE = re.compile(
    r"\+[\d ]{8,}|\d{1,3}(\.\d{1,3}){3}|[1-9]\d\d \d{3} \d{3}|\d+E\d+|\d\d+e\d+|\d[.,]\d{3,}E\+(1[5-9]|2[01])"
)
# Chinese, Japanese and Korean, and the currencies of countries that use no decimal comma. Many countries
# have a dollar, and $1.234 is a thousand in some, but $1,234 is a thousand wherever it is likely to be met.
_OF_DECIMAL_POINT = re.compile(
    r"[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af¥￥£￡₩₹฿]|(?<![A-Z])(?:CNY|RMB|JPY|KRW|GBP|HKD|TWD|SGD|INR)(?![A-Z])"
    r"|(?:US|HK|NT|AU|NZ)\$|(?:(?<![A-Z])\$|USD) ?\(?\d{1,3},\d{3}"
)


def shows_decimal_point(texts: Iterable[str]) -> bool:
    """Whether the language or the currency of these column names and amounts rules out a decimal comma."""
    return any(map(_OF_DECIMAL_POINT.search, texts))


def number_of(text: str, mark: DecimalMark) -> int | Decimal | None:
    """None for what is no number, or would lose something as one: 007, or a long id."""
    if (plain := _PLAIN.fullmatch(text)) and (mark == "." or not plain[1]):
        return Decimal(text) if plain[1] else int(text)
    if _ZERO.fullmatch(text):
        return 0
    form = _FORM.fullmatch(text.replace("−", "-").replace("–", "-").replace("’", "'"))
    digits = _DIGITS[mark].fullmatch(form["digits"]) if form else None
    if not (form and digits) or _CODE.fullmatch(text):
        return None
    signs = [sign.strip() for sign in form.group("open", "sign", "inner_sign", "last_sign") if sign]
    minus = "-" if signs and signs != ["+"] else ""
    whole = re.sub(r"\D", "", digits[1]) or "0"
    fraction = f".{digits[3]}" if digits[3] else ""
    number = Decimal(minus + whole + fraction + (form["exponent"] or ""))
    if len(signs) > 1 or (number.adjusted() >= DIGITS and not form["exponent"]):
        return None
    number = number.scaleb(_POWERS[power]) if (power := form["power"] or form["late"]) else number
    return int(number) if int(number.as_tuple().exponent) >= 0 and number.adjusted() < DIGITS else number


def currency_of(text: str) -> str | None:
    return _SAME_CURRENCY.get(found[0], found[0]) if (found := re.search(_CURRENCY, text)) else None


def are_amounts(texts: list[str]) -> bool:
    """Not so in mixed currencies, which cannot be added up, or as (1), (2), (3)."""
    marks = set(re.findall(r"[^\d\s.,()+-]+\.?", " ".join(texts)))
    currencies = set(map(currency_of, marks)) - {None}
    return len(currencies) <= 1 and not (texts and all(re.fullmatch(r"\(\d+\)", text) for text in texts))
