"""Figures that a text gives as its own assumption or estimate. No search can show that one is made up."""

import re
from collections.abc import Sequence

from agentreach.grounding.facts import Facts
from agentreach.grounding.figures import Figure

MAX_RATIO = 20  # between an estimate and the nearest number that it could have come from

_SENTENCE_END = re.compile(r"[\n。;；!！?？]|\. ")
_CLAUSE_END = re.compile(r"，|,(?!\d)")
_ASSUMES = re.compile(
    r"(?i)(?:\b(?:assuming|suppose)\b|(?:^|, )\W*if\b|若(?!干)|如果|假[设如定]|^要[在想]"
    r"|按(?=[^，]*\d[^，]{0,8}算))(?:[^,，]|,(?=\d))*"
)
# "If you take the $345 flight" quotes a price, and "if it weighs over 23 kg" quotes a rule.
_QUOTES = re.compile(
    r"(?i)\b(?:your?|the \W?\d|over|under|within|exceed\w*|than|after|before|cancel\w*)"
    r"|[您你内满]|超[过出]|不[足到]|[低高]于|以[上下]|逾期|取消"
)
_HAS_FIGURE = re.compile(r"\d|[一二两三四五六七八九十][成折倍]|一半")
_SEVERAL_STEPS = re.compile(
    r"(?i)weighted|pro.?rat|annuali[sz]|percentage point|run.rate|extrapolat|I estimate"
    r"|加权|[分均]摊|摊[到销]|按比例|折[合算]|年化|个百分点|[估推测]算|相当于"
)
_HEDGE = re.compile(r"(?i)(?:\b(?:about|around|roughly|approximately)|[~≈约]|约为|大概)[ *]*\Z")
_DERIVED = re.compile(r"(?i)averag|project|[均每]|对应|剩余|还[需差能可]|已过|[含加扣]|预计|可[省节]")


def is_estimate(figure: Figure, text: str, results: Sequence[Facts]) -> bool:
    """The text says that it assumed the figure, or worked it out from numbers that the results do hold."""
    lead = _SENTENCE_END.split(text[max(0, figure.start - 160) : figure.start])[-1]
    rest = _SENTENCE_END.split(text[figure.end : figure.end + 30])[0]
    before = _CLAUSE_END.split(lead)[-1]
    clause = before + text[figure.start : figure.end] + _CLAUSE_END.split(rest)[0]
    assumed = _ASSUMES.search(lead + text[figure.start : figure.end] + rest)
    assumed = assumed if assumed and assumed.start() <= len(lead) and not _QUOTES.search(assumed[0]) else None
    if assumed and assumed.end() > len(lead):
        return True
    is_rough = _HEDGE.search(before) and not figure.has_cents
    method = _SEVERAL_STEPS.search(clause) or (_DERIVED.search(clause) if is_rough else None)
    is_checkable = "=" in lead or (method and any(method[0].lower() in it.text for it in results))
    if is_checkable or not (method or (assumed and _HAS_FIGURE.search(assumed[0]))):
        return False
    values = [abs(it.value) for facts in results for it in facts.numbers if it.kind != "id"]
    readings = [figure.value * scale for scale in (1, *figure.scales) if scale != 100]
    is_near = any(it / MAX_RATIO < value < it * MAX_RATIO for it in readings for value in values)
    return len(values) > 1 if figure.measure == "share" else is_near
