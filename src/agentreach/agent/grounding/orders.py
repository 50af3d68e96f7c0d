"""Reads whether a request plainly orders an action, or plainly only asks. In doubt, it does neither."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from agentreach.agent.grounding.vocabulary import DEEDS, words

_MOST_CHARACTERS = 500  # a longer request is mostly pasted text
_NO_ORDERS = words("tell let make file message comment alert chat open new contact payment")
_VERBS = {verb: kind for kind, deed in DEEDS.items() for verb in words(deed.tools) if verb not in _NO_ORDERS}
_CHINESE_VERBS = {verb: kind for kind, deed in DEEDS.items() for verb in words(deed.chinese) if len(verb) > 1}
_HEDGED = re.compile(
    r"(?i)\b(?:if|unless|when|whenever|once|until|only|or|not|never|how)\b|n['’]t|[\"“「`]"
    r"|如果|假如|若|除非|的话|一旦|[不别勿]|或|怎么|如何"
)
_CLAUSE_END = re.compile(r"(?i)[.!?;:,](?:\s|$)|[\n。！？；：，]|\b(?:and|then)\b|然后|并且?|再")
_LEADING_WORD = re.compile(r"(?i)(?:(?:please|also|now|(?:can|could) you) )*([a-z]+) (?!up\b|me\b)")
_DESK_WORK = re.compile(  # what the answer itself can be
    r"(?i)\b(?:summary|list|table|draft|outline|overview|plan|comparison|totals?|wording|text|answer)\b"
    r"|总结|摘要|草稿|列表|方案|文案|措辞|回答"
)
_CHINESE_QUESTION = re.compile("[吗呢没哪几]|多少|什么|是否|查|看|统计|列出|告诉我")
_ONE_QUESTION = re.compile(
    r"(?i)(?:(?:what|which|who|where|when|how (?:many|much)|is|are|was|were|does|did|do we)\b(?! about)"
    r"[^.?!;\n]*\??"
    r"|[^，。；！？,\n]*(?:多少|什么|哪|几)[^，。；！？,\n]*[？?]?)"
)
_GOES_BEYOND_ASKING = re.compile(r"(?i)\b(?:and|then|you|please|possible|way)\b|[帮请把给并再]|然后")


class Order(NamedTuple):
    clause: str
    kind: str


def find_orders(request: str) -> Iterator[Order]:
    if len(request) > _MOST_CHARACTERS or _HEDGED.search(request):
        return
    for clause in map(str.strip, _CLAUSE_END.split(request)):
        kind = _english_kind(clause) or (not clause.isascii() and _chinese_kind(clause))
        if kind and not (kind in ("create", "change", "delete") and _DESK_WORK.search(clause)):
            yield Order(clause, kind)


def only_asks(request: str) -> bool:
    if len(request) > _MOST_CHARACTERS or not _ONE_QUESTION.fullmatch(request.strip()):
        return False
    return not (
        _GOES_BEYOND_ASKING.search(request) or (not request.isascii() and _chinese_verb().search(request))
    )


def is_named_for_a_change(tool: str) -> bool:
    """As set_stock is, but not run_command or export_report, which may be how one finds something out."""
    named = re.findall("[A-Z]?[a-z]+", tool)
    return bool(named) and _VERBS.get(named[0].lower()) in ("change", "delete", "pay", "create", "send")


def _english_kind(clause: str) -> str | None:
    leading = _LEADING_WORD.match(clause)
    return _VERBS.get(leading[1].lower()) if leading else None


def _chinese_kind(clause: str) -> str | None:
    verb = None if _CHINESE_QUESTION.search(clause) else _chinese_verb().search(clause)
    return _CHINESE_VERBS[verb[0]] if verb else None


@cache
def _chinese_verb() -> re.Pattern[str]:
    """Not one that tells a state or names a thing: 已取消, 退款的订单, 退款率."""
    verbs = "|".join(sorted(_CHINESE_VERBS, key=len, reverse=True))
    return re.compile(f"(?<![已经待未])(?:{verbs})(?![的了过率额]|金额|记录|情况|状态|时间)")
