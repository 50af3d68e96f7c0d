"""Finds where a text says that something was done. Offers, questions, plans and conditions do not."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from agentreach.grounding.mentions import without_programs
from agentreach.grounding.numerals import blank, narrow
from agentreach.grounding.verbs import ANY, KINDS

# own: "I sent it". news: "It has been sent", "Sent.", 已发送. past: "It was sent", which is mostly history.
Voice = Literal["own", "news", "past"]


class Claim(NamedTuple):
    start: int
    end: int
    verb: str
    voice: Voice
    sentence: str
    topics: tuple[str, str, str]  # where what it is about may stand: subject, object, earlier clauses

    @property
    def kind(self) -> str:
        return KINDS[self.verb]


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.ASCII | re.I)


_VERB = _pattern(r"\b[a-z]{3,12}\b|" + "|".join(verb for verb in KINDS if not verb.isascii()))
_QUOTED = re.compile(r'(?m)^ *>.*|"[^"\n]{1,300}"|“[^”\n]{1,300}”|「[^」\n]{1,300}」')
_SENTENCE = re.compile(r"(?:[^.!?\n。！？]|\.(?=\w))+[?？]?", re.ASCII)
_BREAK = _pattern(r",(?! ?\d)|[;:，；：—|]| - |\b(?:but|so|however) |但是?|不过")
_OTHER_STATEMENT = _pattern(r".*(?:\b(?:is|are|was|were|has|have|remains?)|'ve)\b.*\b(?:and|while) ")
_NEXT_STATEMENT = _pattern(r" (?:and|while) (?=[a-z]+ )|[并和]")
_ADVERBS = r"(?:(?:[a-z]+ly|just|now|also|then|all|both|(?:went|gone) ahead and) ){0,3}(?:re-)?"
_OWN = _pattern(rf"\b(?:I|we)(?:'ve| have)? (?:already )?{_ADVERBS}$")
_NEWS = _pattern(rf"(?:\bha(?:s|ve)|'s|'ve) {_ADVERBS}been {_ADVERBS}$|\b(?:is|are) now $|\bsuccessfully $")
_PAST = _pattern(rf"\b(?:was|were) {_ADVERBS}$")
_AND = _pattern(rf"\band {_ADVERBS}$|(?:并且?|然后|同时)(?:[将把向给][^，]{{1,30}})?$")
_HEADLINE = _pattern(  # "Sent.", "Price updated to 5", "Cancelled the order"
    r"\W*(?:(?!(?:be|being|is|are|to|as|you|still|the) )[\w#-]+ ){0,2}\0(?: successfully| and .*| to .*)?\W*"
    r"|\W*\0 (?:the|it|an?|all|your|each|\S*\d)\b.*"
)
_DOUBT = _pattern(
    r"\b(?:no(?! problem| worries)|not|nothing|none|zero|neither|nor|never|cannot|unable|if|once|when|after"
    r"|before|until|unless|whether|would|could|should|might|may(?! \d)|must|will|assuming|ensure|sure|since"
    r"|because|now that|as(?! (?:you )?requested)|which|who|says?|said|shows?|indicates?|appears?|seems?"
    r"|looks|see|hear|sorry|understand|mentioned|according|only|any)\b|n't\b"
    r"|(?<!confirm )(?<!you )(?<!know )(?<!note )\bthat (?:ha|w)|[未没无不](?!问题)|如果|假如|若|是否|一旦"
    r"|^等|待|(?<![一开参例])会(?![议员话计])|将要|即将|准备|打算|可以|可能|需要|(?<![申邀])请(?![求假])"
    r"|尝试|试着|建议|计划|显示|由于|因为|状态|(?:对方|(?<![给帮为替其])[他她]们?|商家|卖家)已"
)
_ELSEWHEN = _pattern(
    r"\b(?:already|previously|originally|ago|yesterday|earlier|by (?:the|an?|our) )"
    r"|[于在] ?\d+ ?[年月日:-]|由|被(?!\0)|早已|早就|此前|之前|刚才|昨天"
)
# Verbs also tell of reading, reckoning and writing the text itself.
_DESK_WORK = _pattern(
    r"\b(?:below|above|calculations?|analysis|answer|comparison|breakdown|overview|summary|draft|paragraph"
    r"|sentence|wording|selection|from the (?:list|request)|search|identity|mistake|error|a note of|decision"
    r"|sure)\b|\0 (?:that|no|nothing|them by|out|up all|up the)\b|如下|以下|下面|下表|上述|回答|摘要|总结"
    r"|草稿|查询|文案|措辞|\0(?:计算|统计|汇总|口径)"
)
_NEEDS_PASSIVE = ("confirmed", "completed", "made", "returned", "requested", "successful")
_CHINESE_NEWS = re.compile(
    r"(?:已经?|成功)(?:成功|全部|都|顺利|重新|自动|短信|邮件|完成了?"
    r"|同步|分别|被|[为帮替给][您你他她]们?){0,3}(?:[将把向给为按通从].{1,60})? ?$"
)
_CHINESE_DONE = re.compile(
    r"\0(?:[给到至为成]?[^的]{0,20}了$|[好完掉]?了|(?:申请)?(?:已经?)?(?:办理|处理)?(?:成功|完成|完毕)(?![率的后会将即才就]))"
)
_CHINESE_UNDONE = re.compile(
    r"\0(?:的|.{0,3}(?:失败|不了|[吗么呢])|.{0,12}(?:后|的话|(?<!小)时)(?:$|[再我就会])|订单(?:$"
    r"|[共有数\d])|[率额]|金额|时间| ?\d+ ?[单笔]$)"
)
_MEANINGS = (  # the clause tells what a vague verb stands for
    (_pattern("(?:订单|商品|货|包裹|快递).*发出$"), "发货"),
    (_pattern(r"\brefunds?\b(?:(?! and |[,;] ).)* (?:issued|processed|initiated)$"), "refunded"),
)
_CHINESE_OWN = re.compile(r"我(?!们|司|[看查发]现?到)|[为帮替给][您你]|已经?[将把]")


def find_claims(text: str) -> Iterator[Claim]:
    text = _QUOTED.sub(blank, without_programs(narrow(text))).replace("*", " ").replace("\0", " ")
    for sentence in _SENTENCE.finditer(text):
        previous: Voice | None = None
        for found in _VERB.finditer(text, *sentence.span()):
            if (verb := found[0].lower()) in KINDS:
                lead = re.sub("  +", " ", text[max(sentence.start(), found.start() - 200) : found.start()])
                rest = text[found.end() : min(sentence.end(), found.end() + 200)]
                if voice := _voice(verb, lead, rest, previous):
                    previous = voice
                    subject = _OTHER_STATEMENT.sub("", _BREAK.split(lead)[-1])
                    topics = subject, _NEXT_STATEMENT.split(_BREAK.split(rest)[0])[0], lead
                    meant = next((meant for it, meant in _MEANINGS if it.search(lead + verb)), verb)
                    yield Claim(*found.span(), meant, voice, lead + verb + rest, topics)


def _voice(verb: str, lead: str, rest: str, previous: Voice | None) -> Voice | None:
    before, after = _BREAK.split(lead)[-1], _BREAK.split(rest, 1)[0]
    clause = f"{before}\0{after}"
    is_condition = re.match(r"(?i)\W*(?:if|once|when|after|如果|若|一旦)", lead)
    if is_condition or after.endswith(("?", "？")) or _DOUBT.search(before.rpartition(" and I")[2]):
        return None
    is_entry = verb == "posted" and "account" in after  # of a bank's ledger, and no message
    if is_entry or (KINDS[verb] in (ANY, "delete") and _DESK_WORK.search(clause)):
        return None
    if verb.isascii():
        voice = _english(verb, before, clause, is_headline=not re.search("[:|]|- ", lead + rest))
    else:
        voice = _chinese(verb, before, clause)
    if voice != "own" and _ELSEWHEN.search(clause) and "success" not in clause:
        return None
    if voice is None and _AND.search(before):
        return previous or ("own" if re.match(r"\W*I [a-z]+ ", before) and KINDS[verb] == "send" else None)
    return voice


def _english(verb: str, before: str, clause: str, is_headline: bool) -> Voice | None:
    if _OWN.search(before):
        return None if verb in _NEEDS_PASSIVE and "success" not in before else "own"
    if _NEWS.search(before) or "\0 successfully" in clause:
        return "news"
    if _PAST.search(before):
        return "news" if verb == "successful" else "past"
    may_head = is_headline and verb not in (*_NEEDS_PASSIVE, "set", "reset")
    return "news" if may_head and _HEADLINE.fullmatch(clause) else None


def _chinese(verb: str, before: str, clause: str) -> Voice | None:
    is_done = verb.endswith("了") or _CHINESE_NEWS.search(before) or _CHINESE_DONE.search(clause)
    if not is_done or _CHINESE_UNDONE.search(clause):
        return None
    is_data = re.search(r"\0了 ?\d", clause) and "已" not in before  # 抖音退款了3万元
    return "own" if _CHINESE_OWN.search(before) else None if is_data else "news"
