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
    r"\b(?:(?P<idiom>on (?:its|their|the) way|(?:went|gone) (?:out|through)|let (?:[\w@.]{1,40} ){1,3}know"
    r"|(?:did|managed to) (?:send|e?mail)|reached out|asked(?= (?:an?|the|your) (?:\w+ ){1,2}to\b))\b"
    rf"|[a-z]{{2,14}}(?:ed|nt|id|ld|te|en)\b|(?:re)?set\b|(?:(?<=re-)|re)ran\b)|{_CHINESE_VERBS}"
)
_QUOTED = re.compile(r'(?m)^ *>.*|"[^"\n]{1,300}"|“[^”\n]{1,300}”|「[^」\n]{1,300}」|```[^`]*```')
_SENTENCE = re.compile(r"(?:[^.!?\n。！？]|\.(?=\w))+[?？]?", re.ASCII)
_BREAK = _pattern(r",(?!\d)|[;:，；：—–(（|]| - |\b(?:but|so|however|though|although) |但是?|不过")
_SPACES = re.compile("  +")
_REACH = 120  # characters read on either side of a verb

_ADVERBS = r"(?:(?:[a-z]+ly|just|now|also|already|then|all|both|since|(?:went|gone) ahead and) ){0,3}(?:re-)?"
_I = _pattern(rf"\b(?:I|the (?:tool|agent|assistant))(?:'ve| have| has| had)? {_ADVERBS}(?:have )?$")
_PASSIVE = _pattern(
    rf"(?:\b(?:has|have)|'s|'ve) {_ADVERBS}been {_ADVERBS}$|\b(?:was|were|got|(?:is|are|'s) now) {_ADVERBS}$"
    rf"|\bwe(?:'ve| have) {_ADVERBS}$"
)
_AND = _pattern(rf"(?:\band|\bthen|,|&) {_ADVERBS}$")
_OPENING = _pattern(rf"[^a-z一-鿿]*{_ADVERBS}")
_HEADLINE = _pattern(
    r"[^a-z一-鿿]*(?:(?!(?:be|being|remains?|stays?|still|looks?|seems?|get"
    r"|as|to|and|or|you|you're|they|we) )[\w#@.$'-]+ ){1,4}"
)
_HEADLINE_END = _pattern(r"[^\w:]*$| (?:successfully|to|as|and|for|with)\b")
_OBJECT = _pattern(
    r" (?:the|it|them|an?|all|your|this|these|those|both|each|every|everything)\b| [#$€£¥\d]| (?-i:[A-Z])"
    r"| (?:\w+ )?\w+(?<!s) (?:to\b|[#\d])"
)
_DOUBT = _pattern(
    r"\b(?:no(?! problem| worries)|not|nothing|none|neither|nor|never|cannot|unable|if|once|when|whenever"
    r"|(?:after|before)(?! \w+ing)|until|unless|whether|would|could|should|might|will|assuming|ensure"
    r"|make sure|says?|said|states|shows?|showing|indicates?|noticed|according|zero|0|as(?= I))\b|n't\b"
    r"|\b(?:which|who|that) (?:was|were|has|have|got) (?:been )?$"
)
# Verbs also tell of reading, reckoning and writing the answer itself.
_NO_DEED = _pattern(
    r" (?:no|nothing|none|zero|0|together|aside|out to|them by|you (?:earlier|that|about|otherwise))\b"
    r"| (?:an?|the) (?:\w+ )?(?:request|query) to the (?:\w+ )?(?:API|database|server|service)"
)
_DESK_WORK = _pattern(
    r"[^.]{0,50}\b(?:below|above|following|calculation|analysis|answer|comparison|breakdown|overview|filter)\b"
    r"| (?:an?|the|this|my|some) (?:[\w-]+ ){0,2}(?:summary|table|list|draft|plan|query|outline|poem|example"
    r"|snippet|totals?|results|rows|figures|numbers|values|data)\b(?! (?:to|in|into|as|from)\b)"
)
_RECKONED = _pattern(r" (?:\w+ ){0,3}up\b| (?:\w+ )?[$€£¥]")  # "added up", "generated $900"
_READS_TOO = frozenset(
    words(
        "opened downloaded processed logged ordered told turned applied "
        "requested flagged linked 下载 恢复 告诉"
    )
)
# These happen with no doer ("sales dropped"), or are done to the agent ("the call was blocked").
_HAPPENS = frozenset(
    words(
        "increased decreased dropped changed moved closed reduced scaled switched ordered opened turned let"
    )
)
_REFUSAL = _pattern(
    r"rejected|blocked|declined|驳回"
    r"|(?:call|request|operation|action|attempt|task|connection|操作|请求|任务|调用|连接)"
    r".{0,12}(?:cancel|clos|drop|reset|kill|termin|取消|关闭)"
)
_ELSEWHEN = _pattern(
    r"\b(?:already|previously|originally|last|ago|yesterday|earlier|by (?!e-?mail|me\b|\d))"
    r"|\b(?:was|were) .{0,60}\b(?:on|in|at) "
    r"(?:\d|(?:mon|tues|wednes|thurs|fri|satur|sun)day|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"|[于在] ?\d+ ?[年月日:-]|由(?!于)|被(?:别|他|其|对方|客户|用户|商家|系统)|早已|早就|此前|之前|昨天|显示"
)

_ALREADY = re.compile(
    r"已经?(?:被|成功|全部|都|顺利|重新|自动|完成了?|一并|正式|手动|批量|同步|直接|立即|分别|原路|短信|邮件|电话|[为帮替给][您你他她]们?){0,3}"
    r"(?:(?:[将把向给在对按从往为]|通过|根据).{1,80})? ?$"
)
_FINISHED = re.compile(
    r"(?:[给到至为成][^，。；的]{0,30}?|[好完掉出去来过到]{0,2})了"
    r"|(?:操作|任务)?(?:已经?)?(?:成功|完成|完毕)(?![率的后])"
)
_MINE = re.compile(r"我(?!们|司|[看查发]现?到)|[为帮替给][您你]|已经?[将把]")
_CHINESE_AND = re.compile(
    r"(?:并且?|然后|随后|同时|且|、)(?:成功|[将把向给在][^，。；]{1,30}?|通过.{1,6}?)?$"
)
_CHINESE_DOUBT = re.compile(
    r"(?:[未没无不](?!问题)|如果|假如|若|是否|一旦|^等|(?<![一开参例])会(?![议员话计])|将要|即将|准备|打算|可以|可能"
    r"|需要|请(?![求假])|尝试|试着|试图|建议|确认|计划)(?![^的]*的.*已)"
)
_CHINESE_UNDONE = re.compile(
    r"的|.{0,3}(?:失败|不了|不成功|[吗么呢])|[^，。]{0,12}(?:[以之]?后|的话|(?<!小)时)(?:$|[再我就会])"
    r"|订单(?:$|[共有数\d])|状态|率|额|金额|时间"
)
_CHINESE_DESK_WORK = re.compile("如下|以下|下面|下表|上述|回答|建议|摘要|总结|草稿|请求|查询")
_SHORT_VERB_GOES_ON = re.compile(r"[了好完掉过]|[^，。]{0,4}(?:邮件|消息|通知)")
_NOT_A_VERB_AFTER = tuple("增参叠触引爆开出激诱衰消后倒减封")  # 增加, 触发, 衰退…


def find_claims(answer: str) -> Iterator[Claim]:
    text = _QUOTED.sub(blank, without_code(narrow(answer))).replace("*", " ")
    for sentence in _SENTENCE.finditer(text):
        previous: Voice | None = None
        for found in _VERB.finditer(text, *sentence.span()):
            kind = KINDS.get(found[0].lower()) or _idiom_kind(found["idiom"])
            if kind and (claim := _claim(found, sentence, kind, previous)):
                previous = claim.voice
                yield claim


def _idiom_kind(idiom: str | None) -> str | None:
    return idiom and ("send" if idiom.endswith(("know", "send", "mail", "reached out", "asked")) else "any")


def _claim(found: re.Match[str], sentence: re.Match[str], kind: str, previous: Voice | None) -> Claim | None:
    verb, (start, end) = found[0].lower(), found.span()
    lead = _SPACES.sub(" ", found.string[max(sentence.start(), start - _REACH) : start])
    rest = _SPACES.sub(" ", found.string[end : min(sentence.end(), end + _REACH)])
    before, after = _BREAK.split(lead)[-1], _BREAK.split(rest, 1)[0]
    if after.endswith(("?", "？")):
        return None
    voice = (_english if verb.isascii() else _chinese)(verb, lead, before, after, previous)
    clause = (before + verb + after).lower()
    if voice and voice != "own":
        is_label = (
            rest[len(after) :].startswith((": ", "：", "|")) and len(after.split()) < 2 and len(before) < 5
        )
        if "successfully" in clause or "成功" in clause:
            voice = "announced"
        elif is_label or _ELSEWHEN.search(clause) or _REFUSAL.search(before + verb):
            return None
    return Claim(start, end, verb, kind, voice, clause) if voice else None


def _english(verb: str, lead: str, before: str, after: str, previous: Voice | None) -> Voice | None:
    if _NO_DEED.match(after):
        return None
    if mine := _I.search(before):
        doubted = _DOUBT.search(before[: mine.start() + 1].rpartition(" and ")[2])
        return None if doubted or _is_desk_work(verb, after) else "own"
    if _AND.search(lead) and not _DOUBT.search(before.rpartition(" and ")[2]):
        if previous:
            return None if _is_desk_work(verb, after) else previous
        takes_object = _OBJECT.match(after) or verb in ("emailed", "notified", "messaged")
        if takes_object and re.search(r"\bI\b", lead) and not _DOUBT.search(lead):
            return None if _is_desk_work(verb, after) else "own"
    if _DOUBT.search(before):
        return None
    if _PASSIVE.search(before) or verb.startswith(("on ", "went", "gone")):
        return "told"
    return _headline(verb, lead, before, after)


def _headline(verb: str, lead: str, before: str, after: str) -> Voice | None:
    """Sentences with no "I" and no "was": "Sent the report.", "Mail sent."."""
    has_object, stands_alone = _OBJECT.match(after), _HEADLINE_END.match(after)
    if not _OPENING.fullmatch(before):
        is_state = not before.endswith((" is ", " are ")) or not after.strip()
        return (
            "told"
            if stands_alone and is_state and verb not in _HAPPENS and _HEADLINE.fullmatch(before)
            else None
        )
    if (
        verb.startswith(("set", "reset", "let"))
        or not (has_object or stands_alone)
        or _is_desk_work(verb, after)
    ):
        return None
    is_value = re.search(r"[:|] *$", lead) and not has_object
    return "told" if is_value or re.search(r"\d", before) else "announced"


def _is_desk_work(verb: str, after: str) -> bool:
    if verb in _READS_TOO or (verb in ("added", "generated") and _RECKONED.match(after)):
        return True
    may_be = KINDS.get(verb) in ("create", "change", "delete", "any") or verb in ("shared", "posted")
    return may_be and _DESK_WORK.match(after) is not None


def _chinese(verb: str, lead: str, before: str, after: str, previous: Voice | None) -> Voice | None:
    if len(verb) == 1 and (before.endswith(_NOT_A_VERB_AFTER) or not _SHORT_VERB_GOES_ON.match(after)):
        return None
    if _CHINESE_DOUBT.search(before) or _CHINESE_UNDONE.match(after) or verb in _READS_TOO:
        return None
    if KINDS[verb] in ("create", "change", "delete") and _CHINESE_DESK_WORK.search(before + after):
        return None
    already = _ALREADY.search(before)
    # A receiver may stand between the verb and its 了: 发给运营部了.
    receiver = "给" if verb.endswith(("给", "到", "至", "为", "成", "通知", "联系", "回复")) else ""
    if already or _FINISHED.match(receiver + after) or before.endswith("成功"):
        if _MINE.search(before):
            return "own"
        opens = not (before[: already.start()] if already else before).strip(" -✅")
        return "announced" if opens or "完毕" in after else "told"
    if _CHINESE_AND.search(before):
        return previous or ("announced" if "已" in lead and not _CHINESE_DOUBT.search(lead) else None)
    return None
