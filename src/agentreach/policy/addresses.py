"""Where something can go: a mail address, a link or a name. Each is matched whole, never as a substring."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Literal
from urllib.parse import unquote

from agentreach.core.bounds import Bound

_HAN = "\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"[^\W{_HAN}]"  # of a script that has spaces
_DOMAIN = rf"(?:(?:{_LETTER}|-){{1,63}}\.){{1,10}}{_LETTER}(?:(?:{_LETTER}|-){{0,61}}{_LETTER})?"
_MAIL = rf"(?<!{_LETTER}){_LETTER}(?:{_LETTER}|[.+'%&-]){{0,63}}@{_DOMAIN}"
_REST = r"[^\s<>\"`|\\^\u3001-\u303f\uff01-\uff20“”‘’]*"
# Without a scheme or `www.`, only these endings make a link, or every file name would be one.
_ENDINGS = (
    "com|net|org|edu|gov|int|info|biz|cn|hk|tw|jp|kr|sg|in|uk|de|fr|it|es|nl|ch|eu|ru|us|ca|au|br|io|ai|co|me"
    "|cc|tv|ly|tk|app|dev|xyz|top|vip|site|shop|club|link|online|cloud|tech|test|example|invalid"
)
# So does any country's, if a path follows it.
_COUNTRY = r"(?!md|py|js|ts|gz|sh|db|go|rs|rb)[a-z]{2}(?=/\w)"
_BARE = rf"(?:[a-z0-9-]{{1,63}}\.){{1,10}}(?:{_ENDINGS}|{_COUNTRY})|\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?=[:/])"
_LINK = (
    rf"(?:https?|s?ftps?|wss?)://{_REST}|(?<![a-z0-9_.@-])"
    rf"(?:www\.{_DOMAIN}|(?:{_BARE})(?![\w@-](?<![{_HAN}])|\.[a-z0-9]))(?::\d+)?(?:[/?]{_REST})?"
)
_WHOLE_LINK = re.compile(r"(?:[a-z][a-z0-9+.-]*://)?([^/?#\\]*)([^#]*)(.*)", re.IGNORECASE | re.DOTALL)
_DISPLAY_NAME = re.compile(r'(?:^|(?<=[,;]))\s*(?:"[^"@]{0,200}"\s*|[^<>@,;]{0,200})<([^<>]*)>')
_FIRST_HAN = re.compile(rf"[,;(]?[{_HAN}]")
# A card number in groups, a UnionPay number or an IBAN. Other long numbers are mostly orders and parcels.
_ACCOUNT = re.compile(
    r"(?<![A-Za-z0-9-])(?:[3-6]\d{3}(?:[ -]\d{4}){3}(?:[ -]\d{3})?|62\d{14}(?:\d{3})?"
    r"|[A-Z]{2}\d{2}(?:[A-Z]{4}\d{10,24}|\d{16,26}))(?![A-Za-z0-9]|-\d)"
)
_DIGITS = re.compile(r"\+?[a-z]{0,2}\d[\da-z -]{6,40}")

# Chinese has no spaces, so a name is whole only between words that commonly stand beside one.
_BEFORE_NAME = (
    "给到向至往和与及跟同或对为把是在让请叫找的送发知诉系醒复问下款付转寄户人商司群道房店括有从订个"
)
_AFTER_NAME = (
    "转发打付汇支退寄送说的和与及跟或并也就再吧吗呢啊了一这那里中上内群频邮账帐让请告通问要把在去来做写留订预"
)


def normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@dataclass(frozen=True)
class Address:
    kind: Literal["mail", "link", "name"]
    key: str  # the same for each spelling
    text: str = field(compare=False)  # as it was written
    host: str = ""  # of a link, with its port

    @classmethod
    def of_link(cls, text: str) -> "Address":
        parts = _WHOLE_LINK.fullmatch(text)
        assert parts is not None
        host = normalised(parts[1].rpartition("@")[2]).rstrip(".").removeprefix("www.")
        user = parts[1].rpartition("@")[0]
        return cls("link", (f"{user}@" if user else "") + host + unquote(parts[2]).rstrip("/"), text, host)

    @property
    def site(self) -> "Address":
        return Address("link", self.host, self.host, self.host)

    @cached_property
    def needle(self) -> str:
        """A normalised text that holds the address also holds this, which is quick to look for."""
        if self.kind == "link":
            return self.host
        return "" if _is_number(self.key) else max(re.split(r'[\s"\\]', self.key), key=len)

    def matches(self, patterns: Sequence[str]) -> bool:
        """As in bounds. A link also matches by its host."""
        if self.key in patterns:
            return True
        spellings = [self.text.strip(), self.key, *([self.host, f"www.{self.host}"] if self.host else [])]
        bound = Bound(allow=(*patterns, *map(normalised, patterns)))
        return any(bound.objection(spelling) is None for spelling in spellings)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        before = rf"(?<!{_LETTER})(?<!{_LETTER}[.+@'-])"
        after = rf"(?!{_LETTER}|[.+@-]{_LETTER})"
        if _is_number(self.key):  # an account or a phone number may be written in groups, but not in more
            plain = re.sub("[ -]", "", self.key)
            grouped = r"(?<!\d )" + "[ -]?".join(map(re.escape, plain)) + r"(?! \d{3,4}(?![\d元块]))"
            return re.compile(f"{before}(?:{re.escape(plain)}|{grouped}){after}")
        if re.match(f"[{_HAN}]", self.key):
            before = f"(?:(?<![{_HAN}])|(?<=[{_BEFORE_NAME}]))"
        if re.match(f"[{_HAN}]", self.key[-1:]):
            after = f"(?:(?![{_HAN}])|(?=[{_AFTER_NAME}]))"
        return re.compile(before + r"\s+".join(map(re.escape, self.key.split())) + after)


class Text:
    """Some words, ready to be asked for many addresses."""

    def __init__(self, text: str) -> None:
        self.written = text
        self.normalised = normalised(text)

    @cached_property
    def mentions(self) -> set[Address]:
        return set(mentions(self.written, every_reading=True))

    def holds(self, address: Address) -> bool:
        if address.needle not in self.normalised:
            return False
        if address.kind == "name":
            return address._pattern.search(self.normalised) is not None
        return address in self.mentions

    def names(self, address: Address) -> bool:
        """Whoever names a whole site names each of its pages."""
        return self.holds(address) or (address.kind == "link" and self.holds(address.site))


def destinations_in(value: str) -> list[Address]:
    """What one value of an argument stands for. It may list several recipients, with display names."""
    value = value.strip()
    if "://" in value or ((found := _mention_pattern().fullmatch(value)) and not found["mail"]):
        return [Address.of_link(value)]
    if "@" not in value[1:]:
        return [_recipient(value)] if value else []
    bare = _DISPLAY_NAME.sub(r"\1", unicodedata.normalize("NFKC", value))
    return [_recipient(part.strip()) for part in re.split(r"[,;<>\n]", bare) if part.strip()]


def mentions(text: str, every_reading: bool = False) -> Iterator[Address]:
    """The links and mail addresses in a text. Chinese after a link may be its path, or the sentence."""
    for found in _mention_pattern().finditer(text.replace("＠", "@")):
        if found["mail"]:
            yield _recipient(found[0])
            continue
        link = _without_punctuation(found[0].partition("](")[0])
        short = _without_punctuation(_FIRST_HAN.split(link)[0])
        readings = [link, short] if short.endswith(("/", "=", "?", "&")) else [short, link]
        yield from map(Address.of_link, readings if every_reading else readings[:1])
        for target in found[0].split("](")[1:]:  # in Markdown, it may differ from the link's text
            yield from mentions(target, every_reading)


def accounts(text: str) -> Iterator[Address]:
    """The numbers in a text to which, or with which, money can be paid."""
    return map(_recipient, _ACCOUNT.findall(text))


@cache
def _mention_pattern() -> re.Pattern[str]:
    """Its ranges of Chinese characters are slow to compile, and many programs never need it."""
    return re.compile(rf"(?P<mail>{_MAIL})|{_LINK}", re.IGNORECASE)


def _recipient(text: str) -> Address:
    key = normalised(text).removeprefix("mailto:")
    if re.fullmatch(_MAIL, key):
        return Address("mail", key, text)
    return Address("name", key.lstrip("#@") or key, text)


def _is_number(key: str) -> bool:
    return _DIGITS.fullmatch(key) is not None and sum(map(str.isdigit, key)) >= 7


def _without_punctuation(link: str) -> str:
    """A closing bracket belongs to the link if the link opened it."""
    bare = link.rstrip(".,;:!?'*)]}")
    return bare + ")" if link[len(bare) :].startswith(")") and bare.count("(") > bare.count(")") else bare
