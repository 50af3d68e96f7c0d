"""Finds where an answer says that something was done, in English and Chinese."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from agentreach.agent.grounding.markup import blank, without_code
from agentreach.agent.grounding.numerals import narrow
from agentreach.agent.grounding.vocabulary import DEEDS, words

# own: "I sent it". announced: "Sent.", 已发送. told: "It was sent", which may as well be read from data.
Voice = Literal["own", "announced", "told"]


class Claim(Struct, frozen=True):
    start: int
    end: int
    verb: str
    kind: str
    voice: Voice
    clause: str


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.ASCII | re.I)


KINDS = {verb: kind for kind, deed in DEEDS.items() for verb in words(f"{deed.past} {deed.chinese}")}
_CHINESE_VERBS = "|".join(sorted((verb for verb in KINDS if not verb.isascii()), key=len, reverse=True))
_VERB = _pattern(
    r"\b(?:(?P<idiom>on (?:its|their|the) way|(?:went|gone) (?:out|through)|let (?:[\w@.]{1,40} ){1,3}know)\b"
    rf"|[a-z]{{2,14}}(?:ed|nt|id|ld|te|en)\b|(?:re)?set\b)|{_CHINESE_VERBS}"
)
_QUOTED = re.compile(r'(?m)^ *>.*|"[^"\n]{1,300}"|“[^”\n]{1,300}”|「[^」\n]{1,300}」|```[^`]*```')
_SENTENCE = re.compile(r"(?:[^.!?\n。！？]|\.(?=\w))+[?？]?", re.ASCII)
_BREAK = _pattern(r",(?!\d)|[;:，；：—–(（|]| - |\b(?:but|so|however|though|although) |但是?|不过")
_REACH = 120  # characters read on either side of a verb

_ADVERBS = r"(?:(?:[a-z]+ly|just|now|also|already|then|all|both|since|(?:went|gone) ahead and) ){0,3}(?:re-)?"
_I = _pattern(rf"\b(?:I|the (?:tool|agent|assistant))(?:'ve| have| has| had)? {_ADVERBS}(?:have )?$")
_PASSIVE = _pattern(
    rf"(?:\b(?:has|have)|'s|'ve) {_ADVERBS}been {_ADVERBS}$|\b(?:was|were|got|(?:is|are|'s) now) {_ADVERBS}$"
    rf"|\bwe(?:'ve| have) {_ADVERBS}$"
)
_AND = _pattern(rf"(?:\band|\bthen|,|&) {_ADVERBS}$")
_OPENING = _pattern(rf"[^a-z一-鿿]*{_ADVERBS}")
_HEADLINE = _pattern(r"[^a-z一-鿿]*(?:[\w#@.$'-]+ ){1,4}")
_HEADLINE_END = _pattern(r"[^\w:]*$| (?:successfully|to|as|and|for|with)\b")
_OBJECT = _pattern(r" (?:the|it|them|an?|all|your|this|these|those|both|everything)\b| [$\d]| (?-i:[A-Z])")
_DOUBT = _pattern(
    r"\b(?:no(?! problem| worries)|not|nothing|none|neither|nor|never|cannot|unable|if|once|when|whenever|after"
    r"|before|until|unless|whether|would|could|should|might|will|assuming|ensure|make sure|says?|said|states"
    r"|shows?|showing|indicates?|according|which|who|that|zero|0)\b|n't\b"
)
_NO_OBJECT = _pattern(r" (?:no|nothing|none|zero|0)\b")
# Verbs also tell of reading, reckoning and writing the answer itself.
_DESK_WORK = _pattern(
    r"[^.]{0,50}\b(?:below|above|following|calculation|analysis|answer|comparison|breakdown|overview)\b"
    r"| (?:\w+ ){0,3}(?:up(?! an?\b| the (?:alert|meeting))|together|aside|out to|you (?:earlier|that|about))\b(?<!set up)(?<!backed up)"
    r"| (?:an?|the|this|my|some) (?:[\w-]+ ){0,2}(?:summary|table|list|draft|plan|query|filter|outline|poem|example"
    r"|snippet|totals?|results|rows|figures|numbers|values|data)\b(?! (?:to|in|into|as|from)\b)"
    r"| (?:an?|the) (?:\w+ )?(?:request|query) to the \w* ?(?:API|database|server|service)| them by\b"
)
_READS_TOO = frozenset(words("opened downloaded processed logged ordered told turned applied 下载 恢复"))
_ELSEWHEN = _pattern(
    r"\b(?:already|previously|originally|last|ago|yesterday|earlier|by (?!e-?mail|me\b|\d)"
    r"|(?:on|in|at) (?:\d|(?:mon|tues|wednes|thurs|fri|satur|sun)day|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))"
    r"|[于在] ?\d+ ?[年月日:-]|由(?!于)|早已|早就|此前|之前|昨天|显示"
)

_ALREADY = re.compile(
    r"已经?(?:被|成功|全部|都|顺利|重新|自动|完成了?|一并|正式|(?:[为帮替给][您你])"
    r"|(?:[将把向给在对按从往为]|通过|根据)[^，。；]{1,50}?){0,3} ?$"
)
_FINISHED = re.compile(
    r"(?:[给到至为成][^，。；的]{0,30}?|[好完掉出去来过]{0,2})了|(?:操作|任务)?(?:已经?)?(?:成功|完成|完毕)(?![率的后])"
)
_MINE = re.compile(r"我(?!们|司|[看查发]现?到)|[为帮替给][您你]|已经?[将把]")
_CHINESE_AND = re.compile(
    r"(?:并且?|然后|随后|同时|且|、)(?:成功|[将把向给在][^，。；]{1,30}?|通过.{1,6}?)?$"
)
_CHINESE_DOUBT = re.compile(
    r"[未没无不别](?!问题)|如果|假如|若|是否|一旦|等|(?<![一开])会(?![议员话])|将要|即将|准备|打算|可以|可能|需要|请(?![求假])|尝试|建议|确认|计划"
)
_CHINESE_UNDONE = re.compile(
    r"的|.{0,3}(?:失败|不了|不成功|[吗么呢])|[^，。]{0,12}(?:[以之]?后|的话|时)(?:$|[，再我就会])|订单|状态|率|额|金额|时间"
)
_CHINESE_DESK_WORK = re.compile("如下|以下|下面|下表|上述|回答|建议|摘要|总结|草稿|请求|查询")
_SHORT_VERB_GOES_ON = re.compile(r"[了好完掉过]|[^，。]{0,4}(?:邮件|消息|通知)")


def find_claims(answer: str) -> Iterator[Claim]:
    text = _QUOTED.sub(blank, without_code(narrow(answer))).replace("*", " ")
    for sentence in _SENTENCE.finditer(text):
        previous: Voice | None = None
        for found in _VERB.finditer(text, *sentence.span()):
            verb = found[0].lower()
            if not (kind := KINDS.get(verb) or _idiom_kind(found["idiom"])):
                continue
            lead = re.sub(" +", " ", text[max(sentence.start(), found.start() - _REACH) : found.start()])
            rest = text[found.end() : min(sentence.end(), found.end() + _REACH)]
            before, after = _BREAK.split(lead)[-1], _BREAK.split(rest, 1)[0]
            if after.endswith(("?", "？")):
                continue
            read = _english if verb.isascii() else _chinese
            voice = read(verb, lead, before, after, previous)
            clause = before + verb + after
            if voice and voice != "own" and (_ELSEWHEN.search(clause) or _is_label(before, after, rest)):
                voice = "announced" if "successfully" in clause or "成功" in clause else None
            if voice:
                previous = voice
                yield Claim(*found.span(), verb, kind, voice, clause.lower())


def _idiom_kind(idiom: str | None) -> str | None:
    return idiom and ("send" if idiom.endswith("know") else "any")


def _is_label(before: str, after: str, rest: str) -> bool:
    """ "Cancelled: 2" heads a figure."""
    return rest[len(after) :].startswith((":", "：", "|")) and len(after.split()) < 2 and len(before) < 5


def _english(verb: str, lead: str, before: str, after: str, previous: Voice | None) -> Voice | None:
    if _NO_OBJECT.match(after):
        return None
    is_desk_work = verb in _READS_TOO or _DESK_WORK.match(f" {verb}{after}"[len(verb) + 1 :])
    if mine := _I.search(before):
        doubted = _DOUBT.search(before[: mine.start()].rpartition(" and ")[2].replace("that", ""))
        return None if doubted or is_desk_work else "own"
    if _AND.search(lead):
        if previous and not _DOUBT.search(before.rpartition(" and ")[2]):
            return None if is_desk_work else previous
        if re.search(r"\bI\b", lead) and _OBJECT.match(after) and not _DOUBT.search(lead):
            return None if is_desk_work else "own"
    if _DOUBT.search(before):
        return None
    if _PASSIVE.search(before) or verb.startswith(("on ", "went", "gone")):
        return "announced" if "successfully" in before + after else "told"
    if _OPENING.fullmatch(before):
        labelled = re.search(r"[:|] *$", lead) and not _OBJECT.match(after)
        if (
            is_desk_work
            or verb.startswith(("set", "let", "reset"))
            or not (_OBJECT.match(after) or _HEADLINE_END.match(after))
        ):
            return None
        return "told" if labelled or re.search(r"\d", before) else "announced"
    if _HEADLINE.fullmatch(before) and _HEADLINE_END.match(after):
        if re.search(r"\b(?:is|are|be|being|as|to|the|and|or|you|they|we)\s$|'s $", before, re.I):
            return None
        return "announced" if "successfully" in before + after else "told"
    return None


def _chinese(verb: str, lead: str, before: str, after: str, previous: Voice | None) -> Voice | None:
    if len(verb) == 1 and not _SHORT_VERB_GOES_ON.match(after):
        return None
    if _CHINESE_DOUBT.search(before) or _CHINESE_UNDONE.match(after) or verb in _READS_TOO:
        return None
    if KINDS[verb] in ("create", "change", "delete") and _CHINESE_DESK_WORK.search(before + after):
        return None
    already = _ALREADY.search(before)
    if already or _FINISHED.match(after) or before.endswith("成功"):
        if _MINE.search(before):
            return "own"
        opens = not (before[: already.start()] if already else before).strip(" -✅")
        return "announced" if opens or "成功" in before + after or "完毕" in after else "told"
    if _CHINESE_AND.search(before):
        return previous or ("announced" if "已" in lead and not _CHINESE_DOUBT.search(lead) else None)
    return None
