"""Numbers as people write them."""

import re
from decimal import Decimal
from typing import Literal

DecimalMark = Literal[".", ","]

DIGITS = 15  # a longer whole number is an id

_CURRENCY = "[¥$€£元]"
_FORM = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])?(?:{_CURRENCY} ?)?(?P<inner_sign>-)?"
    r"(?P<digits>[\d.,](?:[\d.,' ]*\d)?)(?P<exponent>[eE][-+]\d{1,3}|(?<=\.\d)[eE]\d{1,3})?"
    rf"(?P<last_sign>-)?(?: ?(?:(?P<percent>%)|{_CURRENCY}))?(?(open)\))",
    re.ASCII,
)
_DIGITS = {
    mark: re.compile(
        rf"(0?|[1-9]\d*|[1-9]\d{{0,2}}([{other}' ])\d{{3}}(?:\2\d{{3}})*|[1-9]\d?(?:,\d\d)+,\d{{3}})"
        rf"(?:[{mark}](\d+))?"
    )
    for mark, other in (".,", ",.")
}
_PLAIN = re.compile(rf"-?(?:0|[1-9][0-9]{{0,{DIGITS - 1}}})(\.[0-9]+)?")
# A phone number, an IP address, an item of a list.
_CODE = re.compile(r"\+[\d ]{8,}|\d{1,3}(\.\d{1,3}){3}|[1-9]\d\d \d{3} \d{3}")


def number_of(text: str, mark: DecimalMark) -> int | Decimal | None:
    """None for what is no number, or would lose something as one: 007, or a long id."""
    if (plain := _PLAIN.fullmatch(text)) and (mark == "." or not plain[1]):
        return Decimal(text) if plain[1] else int(text)
    form = _FORM.fullmatch(text.replace("−", "-").replace("’", "'"))
    digits = _DIGITS[mark].fullmatch(form["digits"]) if form else None
    if not (form and digits) or _CODE.fullmatch(text):
        return None
    signs = [sign for sign in form.group("open", "sign", "inner_sign", "last_sign") if sign]
    minus = "-" if signs and signs != ["+"] else ""
    whole = re.sub(r"\D", "", digits[1]) or "0"
    fraction = f".{digits[3]}" if digits[3] else ""
    number = Decimal(minus + whole + fraction + (form["exponent"] or ""))
    if len(signs) > 1 or number.adjusted() >= DIGITS:
        return None
    if form["percent"]:
        return number.scaleb(-2)
    return int(number) if int(number.as_tuple().exponent) >= 0 else number


def are_amounts(texts: list[str]) -> bool:
    """Not so in mixed currencies, which cannot be added up, or as (1), (2), (3)."""
    currencies = set(re.findall(_CURRENCY, "".join(texts).replace("元", "¥")))
    return len(currencies) <= 1 and not (texts and all(re.fullmatch(r"\(\d+\)", text) for text in texts))
