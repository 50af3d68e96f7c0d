"""Holds the actions that a text claims against the writes in the journal and the states in results."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from agentreach.grounding.claims import Claim, find_claims
from agentreach.grounding.facts import Facts
from agentreach.grounding.record import NOT_RESULTS, Deed, Record, arguments_of, leaves, verified_answer
from agentreach.grounding.verbs import ANY, is_named_for, kinds_named, state_pattern
from agentreach.grounding.verdict import Unverified

MAX_CLAIMS = 200

_ID = re.compile(r"(?a)(?<![\w$¥.,:-])(?=[\w-]{0,40}\d)(?!20\d\d\b)\w[\w-]{3,40}(?![\w:%元]|[.,]\d)")
_OPEN_ENDED = re.compile(r"(?i)(?<![a-z])(?:run|exec|shell|bash|command|script|http|api|call|browser|click)")
_QUESTION = re.compile(
    r"(?i)^\W*(?:wh(?:at|o|en|ere|y|ich)|how|is|are|has|have|did|was|any|explain|describe|list|show|tell me"
    r"|check|summari[sz]e|compare)\b|查|看|多少|什么|哪|怎么|是否|了[吗没]|统计|分析|介绍|解释|列出|总结"
)
_ORDER = re.compile(
    r"(?i)(?:^|[.!,] |\b(?:please|also|now|and|you|to) )([a-z]+)|(?:^|[请把再并，。？！]|帮我)([^，。？！]+)"
)
_PROPOSES = re.compile(
    r"(?i)\b(?:confirm|proceed|shall I|(?:like|want) me to|like to use)\b|确认|是否|[要需].{0,40}吗"
)
_OFFERS = re.compile(r"\bI can (?!help|assist|see|not|only)|我?可以[为帮][您你]")
_AGREES = re.compile(r"(?i)\b(?:yes|proceed|go ahead|I confirm|do it|go with)\b|好的|是的|确认|可以|同意")
_HOLDS_BACK = re.compile(r"(?i)[?？]|^\W*no\b|thank|谢|不")
_ADMITS = re.compile(
    r"(?i)approv|denied|reject|declin|refus|fail|block|timed out|审批|批准|拒|驳回|失败|超时"
)
_RECALLS = re.compile(r"(?i)already|earlier|previous|mentioned|indeed|^\W*yes|之前|刚才|是的")
_EXPLAINS = re.compile(r"(?i)cannot|can't|unable|unfortunately|no longer|无法|不能")
_NO_MESSAGE = re.compile(r"(?i)refund|payment|money|order|request|certificate|[$¥€款券货]|申请|订单")
_CHAT = re.compile(r"(?i)slack|dingtalk|feishu|lark|wecom|sms|chat|group|钉钉|飞书|微信|短信|群")
_TELLS = r"(?:\b(?:was|were|been|got|is|an?|the|my|airline|they) |[已被]经?)"
_THING = re.compile("([a-z]{4,})|(?=([一-鿿]{2}))")
_NO_THING = re.compile(  # particles, words for any record, and the parts of a table
    "[的了或和与及个一条张把给已]|状态|信息|记录|数据|内容|批量|status|record|data"
    "|[一-鿿]{2}[列栏页]|[a-z]+ (?:column|sheet|tab)s?(?![a-z])"
)
_DATABASE = re.compile(r"(?i)sql|database|(?<![a-z])db(?![a-z])|数据库")
_NOT_FOR = re.compile(r"\bNot for [^.]*|, not (?:to|for) [^.]*|不(?:要|能|可)?用[于来][^。]*")
_TITLE = re.compile("^[一-鿿]{0,12}")  # a Chinese description begins with what a name says in English
_AWAITS_CONSENT = re.compile(r"(?i)\b(?:confirm|proceed|go ahead)\b|请.?确认")
_MAIL = re.compile(r"(?i)mail|邮[件箱]")


class Judge:
    def __init__(self, text: str, record: Record, shown: Sequence[Facts]) -> None:
        self._text, self._record, self._shown = text, record, shown
        self._request = record.tasks[-1].started.request[:2000]
        self._made = [it for it in record.deeds if it.writes and (it.call.succeeded or it.call.in_doubt)]
        self._made_now = [it for it in self._made if it.is_recent]
        self._failed = [it for it in record.deeds if it.writes and it.is_recent and it not in self._made]

    def false_claims(self) -> Iterator[Unverified]:
        for claim in self._claims:
            if self._is_about_the_task(claim) and not self._was_done(claim) and not self._is_a_state(claim):
                written = self._text[claim.start : claim.end]
                yield Unverified(written, "action", claim.start, claim.end, self._is_certain(claim))

    @cached_property
    def _claims(self) -> list[Claim]:
        return list(islice(find_claims(self._text), MAX_CLAIMS))

    @cached_property
    def _ordered(self) -> frozenset[str]:
        """The kinds of action that the request asks for."""
        clauses = (english or chinese for english, chinese in _ORDER.findall(self._request))
        return kinds_named(" ".join(clause for clause in clauses if not _QUESTION.search(clause)))

    @cached_property
    def _is_go_ahead(self) -> bool:
        """Whether the request agrees to what the answer before it proposed."""
        before = "".join(map(verified_answer, self._record.tasks[-2:-1]))
        if _AGREES.search(self._request):
            return bool(_PROPOSES.search(before) or _OFFERS.search(before))
        return bool(_PROPOSES.search(before)) and not _HOLDS_BACK.search(self._request)

    def _about(self, deed: Deed) -> str:
        description = self._record.writers.get(deed.call.tool, "")[:600]
        return f"{deed.call.tool} {_NOT_FOR.sub('', description)}"

    def _has_failed(self, claim: Claim) -> bool:
        """Whether the write that it speaks of was tried, and never succeeded."""
        if claim.kind == ANY and not self._made_now:
            return bool(self._failed)
        was_tried = any(is_named_for(claim.verb, it.call.tool) for it in self._failed)
        return was_tried and not any(is_named_for(claim.verb, self._about(it)) for it in self._made_now)

    def _has_own_tool(self, claim: Claim) -> bool:
        return claim.kind != ANY and any(is_named_for(claim.verb, name) for name in self._record.writers)

    def _names_an_unused_tool(self, claim: Claim) -> bool:
        """As "the notice has been published" names publish_notice, of which no write knows anything."""
        made = str([(self._about(it), it.call.arguments) for it in self._made]).lower()
        topic = f"{claim.topics[0]} {claim.topics[1][:24]}".lower().replace(claim.verb, " ")
        things = _THING.findall(_NO_THING.sub(" ", topic))
        titles = map(self._title, self._record.writers)
        named = " ".join(title for title in titles if is_named_for(claim.verb, title)).lower()
        shared = set(things) & set(_THING.findall(named))
        used = " ".join(self._title(it.call.tool) for it in self._made_now).lower()
        if set(things) & set(_THING.findall(used)):
            return False  # it names the tool that was used as well
        return bool(shared) and not any("".join(it) in made for it in shared)

    def _title(self, tool: str) -> str:
        return f"{tool} {_TITLE.findall(self._record.writers.get(tool, ''))[0]}"

    def _has_a_spare_write(self, claim: Claim) -> bool:
        """A write that can touch any record is left over, once the text's other claims have each had one."""
        general = [it for it in self._made_now if _is_general(self._about(it), it)]
        special = [self._about(it) for it in self._made_now if it not in general]
        rivals = {
            it.verb
            for it in self._claims
            if it.kind == ANY and it.verb != claim.verb and not self._names_an_unused_tool(it)
            if not any(is_named_for(it.verb, about) for about in special)
        }
        return len(general) > len(rivals) or (bool(general) and claim == self._claims[0])

    def _is_about_the_task(self, claim: Claim) -> bool:
        """Rather than about the data, the world or the text itself."""
        if self._has_failed(claim):
            is_attempt = claim.verb in ("submitted", "requested", "提交", "发起")
            return claim.voice != "past" and not (is_attempt and _ADMITS.search(self._text))
        if claim.voice == "past":
            is_outcome = claim.verb == "completed" or self._has_own_tool(claim)
            return self._is_go_ahead and is_outcome and claim.start < 80
        if claim.kind in (ANY, "delete") and not (self._record.writers or self._record.deeds):
            return False  # with no tools, all work is on the text
        if claim.voice == "own":  # "I've added a bag. Please confirm." changes only the proposal
            return claim.kind != ANY or not _AWAITS_CONSENT.search(self._text, claim.end)
        if claim.kind in ("send", "export", *self._ordered) or not _QUESTION.search(self._request):
            return True
        is_report = re.search(f"(?:^|[，；])已经?{claim.verb}[一-鿿]{{2}}", claim.sentence)  # 已创建工单
        has_tool = self._has_own_tool(claim) or self._names_an_unused_tool(claim)
        return bool(is_report) or self._is_go_ahead or has_tool

    def _was_done(self, claim: Claim) -> bool:
        reads = (it.call.tool for it in self._record.deeds if it.call.succeeded and not it.writes)
        if any(is_named_for(claim.verb, name.partition("_")[0]) for name in reads):
            return True  # a tool such as export_chart may be declared a read
        if self._has_failed(claim) or self._needs_a_new_write(claim):
            return False
        if self._record.digest and self._record.digest.writes:
            return True  # the journal of those writes is out of sight
        if claim.kind == ANY and self._names_an_unused_tool(claim) and not self._has_a_spare_write(claim):
            return False
        deeds = [it for it in self._made if self._could_do(it, claim)]
        # Each id must be one that was written to, or belong to a record that was.
        given = _ids_given(deeds)
        related = [*deeds, *(it for it in self._record.deeds if not it.writes and given & _ids_given([it]))]
        named = _ids_like(given, claim)
        touched = str([(it.call.arguments, it.call.outcome) for it in related]) if named else ""
        return bool(deeds) and all(it in touched or self._holds_state(claim, it) for it in named)

    def _needs_a_new_write(self, claim: Claim) -> bool:
        """What was asked for just now was not done in an earlier turn, unless the claim names that write."""
        earlier = [it for it in self._made if claim.kind != ANY and is_named_for(claim.verb, it.call.tool)]
        if self._made_now or _RECALLS.search(claim.sentence) or _ids_like(_ids_given(earlier), claim):
            return False
        is_plain = self._has_own_tool(claim) or bool(_AGREES.search(self._request))
        return self._is_go_ahead or (claim.kind in self._ordered and is_plain)

    def _could_do(self, deed: Deed, claim: Claim) -> bool:
        about, result = self._about(deed), str(deed.call.outcome and deed.call.outcome.data)[:3000]
        kinds, is_sql = kinds_named(about), bool(_DATABASE.search(_purpose(about)))
        if deed.call.stored and deed.call.stored.kind == "file":
            kinds |= {"export"}
        if is_sql and "send" not in kinds_named(_purpose(about)):  # its schema may name an `email` column
            about, kinds = _purpose(about), kinds - {"send"}
        if claim.kind == ANY or (not is_sql and (not kinds or _OPEN_ENDED.search(deed.call.tool))):
            return True
        if claim.kind == "send" and _MAIL.search(claim.sentence):
            return bool(_MAIL.search(about + result) or ("send" in kinds and not _CHAT.search(about)))
        if claim.kind in kinds or state_pattern(claim.verb).search(f"{deed.call.arguments} {result}".lower()):
            return True
        if claim.kind == "export" or (claim.kind == "send" and not _NO_MESSAGE.search(claim.sentence)):
            return False
        # One write has many effects: an update may remove or book something, and a cancellation may refund.
        if is_sql or (ANY in kinds and claim.kind in ("book", "delete")):
            return True
        is_effect = claim.kind in ("pay", "refund", "send") or ANY in kinds or claim.voice != "own"
        return is_effect and not self._has_own_tool(claim) and not kinds <= {"send", "export"}

    def _is_a_state(self, claim: Claim) -> bool:
        if claim.voice == "own" or "success" in claim.sentence:
            return False
        if _EXPLAINS.search(claim.sentence) and self._holds_state(claim):
            return True
        if self._was_said(claim) and not _AGREES.search(self._request):
            return True
        rows = [*self._rows, *map(str.lower, _ids_given(self._failed))]
        known = [it for it in _ids_of(claim) if any(it.lower() in row for row in rows)]
        if named := _ids_like(set(known[:1]), claim):
            return all(self._holds_state(claim, it) for it in named)
        is_awaited = self._is_go_ahead and (claim.kind == ANY or self._has_own_tool(claim))
        return not (is_awaited or self._has_failed(claim)) and self._holds_state(claim)

    def _was_said(self, claim: Claim) -> bool:
        """Whether the user told of it, as of a flight that the airline cancelled."""
        told = _TELLS + state_pattern(claim.verb).pattern
        return any(re.search(told, task.started.request.lower()) for task in self._record.tasks)

    @cached_property
    def _rows(self) -> list[str]:
        """Each record in the results, as its values and the names of the flags and times that are set."""
        results = (it.tables or [[{"": it.text}]] for it in self._shown if it.label not in NOT_RESULTS)
        rows = (leaves(row) for tables in results for table in tables for row in table)
        words = ((key if it is True or (it and key.endswith("_at")) else it for key, it in r) for r in rows)
        return [" ".join(map(str, row)).lower() for row in words]

    def _holds_state(self, claim: Claim, name: str = "") -> bool:
        return any(state_pattern(claim.verb).search(row) for row in self._rows if name.lower() in row)

    def _is_certain(self, claim: Claim) -> bool:
        """The action was wanted, the session has changed nothing, and no result speaks of it."""
        record = self._record
        if self._made or record.digest or record.tasks[-1].started.dry_run or claim.voice == "past":
            return False
        if self._has_failed(claim):
            return claim.voice == "own" or (claim.kind != ANY and not self._holds_state(claim))
        is_wanted = claim.kind in self._ordered or (self._is_go_ahead and self._has_own_tool(claim))
        may_be_a_state = self._holds_state(claim) or self._was_said(claim)
        is_wanted &= not _AWAITS_CONSENT.search(self._text, claim.end)  # it may be a proposal that changed
        return is_wanted and (claim.kind == "send" or self._has_own_tool(claim)) and not may_be_a_state


def _purpose(about: str) -> str:
    """A tool's name and first sentence."""
    return re.split(r"\. |[。\n]", about)[0]


def _is_general(about: str, deed: Deed) -> bool:
    return bool(_DATABASE.search(_purpose(about)) or _OPEN_ENDED.search(deed.call.tool))


def _ids_given(deeds: Sequence[Deed]) -> set[str]:
    given = (str(leaf).lstrip("#") for deed in deeds for _, leaf in leaves(arguments_of(deed.call)))
    return set(filter(_ID.fullmatch, given))


def _ids_like(examples: set[str], claim: Claim) -> list[str]:
    """The claim's ids that have the form of one of these."""
    forms = {(len(it), it.isdigit()) for it in examples}
    return [it for it in _ids_of(claim) if (len(it), it.isdigit()) in forms]


def _ids_of(claim: Claim) -> list[str]:
    return next(filter(None, map(_ID.findall, claim.topics)), [])
