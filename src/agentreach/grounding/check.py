"""The checks. Most texts hold nothing to check, so the patterns load only when one does."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from agentreach.grounding.numerals import NUMBER_WORDS
from agentreach.grounding.record import Record, leaves
from agentreach.grounding.verbs import KINDS, kinds_named
from agentreach.grounding.verdict import CheckResult, Unverified

_MAY_STATE = re.compile(r"[\d@二两三四五六七八九十]|\S\.[a-z]|一[百千万亿成折点]")
_MAY_CLAIM = re.compile("[已了]|成功|完[成毕]")
_JUDGEMENT = re.compile(
    r"(?i)confiden|certainty|probab|likel|priority|severity|relevance|sentiment|置信|把握|概率|优先级"
)
_MESSAGE = re.compile(r"(?i)(?:^|_)(?:message|msg|subject|comment|reply)$|消息|正文")
_RECIPIENT = re.compile(r"(?i)to|recipients?|channel|chat_id|收件人")
_NOT_FOR_PEOPLE = re.compile(r"(?i)sql|(?<![a-z])(?:http|command|commit|browser)")
_PROSE = re.compile(r"\s|[一-鿿]|\d[,.]\d+$")
_MARKUP = re.compile(r"(?is)<style.{0,20000}?</style>|<[/!a-z][^<>@]{0,1000}>|&#\d+;")


def check_answer(text: str, record: Record) -> CheckResult:
    """Match the figures and ids to the evidence, and the claimed actions to the writes."""
    words = set(re.findall("[a-z]+", text.lower()))
    may_state = _MAY_STATE.search(text) or not words.isdisjoint(NUMBER_WORDS)
    may_claim = _MAY_CLAIM.search(text) or not words.isdisjoint(KINDS)
    if not (may_state or may_claim):
        return CheckResult(text)
    from agentreach.grounding.actions import Judge
    from agentreach.grounding.facts import Facts
    from agentreach.grounding.support import Tracer

    shown = list(map(Facts, record.evidence))
    sources, unverified = Tracer(text, record, shown).run() if may_state else ([], list[Unverified]())
    unverified += Judge(text, record, shown).false_claims() if may_claim else ()
    return CheckResult(text, tuple(sources), tuple(sorted(unverified, key=lambda item: item.start)))


def check_message(text: str, record: Record) -> CheckResult:
    """A message may speak of its own sending and of other people's work, so only a certain claim counts."""
    verdict = check_answer(text, record)
    others = (it for it in verdict.unverified if KINDS.get(it.text.lower()) != "send")
    kept = (it for it in others if it.kind == "value" or it.is_certain)
    return CheckResult(text, verdict.sources, tuple(kept))


def message_in(tool: str, description: str, arguments: dict[str, Any], declared: Sequence[str] | None) -> str:
    """The text that a write would send to people."""
    is_for_people, is_named_for_sending = _purpose(tool, description)
    if declared is not None:
        texts = [str(leaf) for name in declared for _, leaf in leaves(arguments.get(name, ""))]
    elif not is_for_people:
        texts = []
    else:
        # `to=5` sets something to five.
        texts_and_lists = (name for name, value in arguments.items() if isinstance(value, str | list | dict))
        sends = is_named_for_sending or any(map(_RECIPIENT.fullmatch, texts_and_lists))
        strings = ((name, leaf) for name, leaf in leaves(arguments) if isinstance(leaf, str))
        texts = [text for name, text in strings if _MESSAGE.search(name) or (sends and _PROSE.search(text))]
    return _MARKUP.sub(" ", "\n".join(texts))


@lru_cache(maxsize=4096)
def _purpose(tool: str, description: str) -> tuple[bool, bool]:
    about = f"{tool} {re.split('[.。]', description)[0]}"
    return not _NOT_FOR_PEOPLE.search(about), "send" in kinds_named(about)


def statements_in(value: Any, schema: dict[str, Any]) -> str:
    """A typed answer as text, without the model's own judgements, such as a confidence or a rating."""
    scales = set(_scales(schema))
    stated = (
        re.sub("[^A-Za-z一-鿿]+", " ", name) + f": {leaf}"
        for name, leaf in leaves(value)
        if name not in scales and not (_JUDGEMENT.search(name) and not isinstance(leaf, str))
    )
    return "\n".join(stated)


def _scales(schema: Any) -> Iterator[str]:
    """The fields whose schema offers a choice, or a scale up to 10."""
    for name, part in schema.items() if isinstance(schema, dict) else enumerate(schema):
        if isinstance(part, dict | list):
            bounds = dict(leaves(part)) if "properties" not in part else {}
            if "enum" in bounds or (type(bounds.get("maximum")) in (int, float) and bounds["maximum"] <= 10):
                yield str(name)
            yield from _scales(part)
