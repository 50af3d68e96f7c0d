"""Holds the actions that a text claims against the writes in the journal and the states in results."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from agentreach.grounding.claims import Claim, find_claims
from agentreach.grounding.facts import Facts
from agentreach.grounding.record import NOT_RESULTS, Deed, Record, arguments_of, leaves, verified_answer
from agentreach.grounding.verbs import ANY, KINDS, kinds_named
from agentreach.grounding.verdict import Unverified

MAX_CLAIMS = 200

_ID = re.compile(
    r"(?<![\w$¥.,:-])(?=[\w-]*\d)(?!\d{4}-\d\d|20\d\d\b)[A-Za-z0-9][\w-]{3,40}(?![\w:%元]|[.,]\d)", re.ASCII
)
_OPEN_ENDED = re.compile(r"(?i)(?<![a-z])(?:run|exec|shell|bash|command|script|http|api|call|browser|click)")
_QUESTION = re.compile(
    r"(?i)^\W*(?:what|who|when|where|why|how|which|is|are|has|have|did|was|any|explain|describe|list|show"
    r"|tell me"
    r"|check|summari[sz]e|compare)\b|查|看|多少|什么|哪|怎么|是否|了[吗没]|统计|分析|介绍|解释|列出|总结"
)
_ASKS_FOR_CONSENT = re.compile(
    r"(?i)\b(?:confirm|proceed|shall I|like me to|want me to|go ahead)\b|确认|是否|[要需].*吗"
)
_CONSENT = re.compile(
    r"(?i)\b(?:yes|yeah|sure|ok(?:ay)?|proceed|go ahead|(?<!you )(?<!to )confirm|do it|let's|go with)\b"
    r"|好的|是的|确认|可以|同意"
)
_NO_ANSWER = re.compile(r"(?i)[?？]|^\W*no\b|thank|谢|不")
_ORDER = re.compile(
    r"(?i)(?:^|[.!,] |\b(?:please|also|now|and|you|to) )([a-z]+)|(?:^|[请把再也并，]|帮我)([^，。]+)"
)
_SETBACK = re.compile(
    r"(?i)approv|denied|reject|declin|refus|fail|block|timed out|审批|批准|拒|驳回|失败|拦截|超时"
)
_NO_MESSAGE = re.compile(r"(?i)refund|payment|money|order|request|certificate|[$¥€款券货]|申请|订单")
_RECALLS = re.compile(r"(?i)already|earlier|previous|mentioned|indeed|^\W*yes|之前|刚才|是的")
_CHAT = re.compile(r"(?i)slack|dingtalk|feishu|lark|wecom|sms|chat|group|钉钉|飞书|微信|短信|群")
_MAIL = re.compile(r"(?i)mail|邮[件箱]")


def false_claims(text: str, record: Record, shown: Sequence[Facts]) -> Iterator[Unverified]:
    judge = _Judge(text, record, shown)
    for claim in islice(find_claims(text), MAX_CLAIMS):
        if judge.is_about_the_task(claim) and not judge.was_done(claim) and not judge.is_a_state(claim):
            yield Unverified(
                text[claim.start : claim.end], "action", claim.start, claim.end, judge.is_certain(claim)
            )


class _Judge:
    def __init__(self, text: str, record: Record, shown: Sequence[Facts]) -> None:
        self._text, self._record, self._shown = text, record, shown
        self._request = record.tasks[-1].started.request[:2000]
        writes = [deed for deed in record.deeds if deed.writes]
        self._made = [deed for deed in writes if deed.call.succeeded or deed.call.in_doubt]
        self._failed = [deed for deed in writes if deed.is_recent and deed not in self._made]

    @cached_property
    def _ordered(self) -> frozenset[str]:
        """The kinds of action that the request asks for."""
        if _QUESTION.match(self._request) and not re.search(
            r"(?i)\b(?:and|then)\b|[并再把]|然后", self._request
        ):
            return frozenset()
        return kinds_named(" ".join(english or chinese for english, chinese in _ORDER.findall(self._request)))

    @cached_property
    def _is_go_ahead(self) -> bool:
        """Whether the request agrees to what the answer before it proposed."""
        asked = "".join(verified_answer(task) for task in self._record.tasks[-2:-1])
        return bool(
            _ASKS_FOR_CONSENT.search(asked)
            and (_CONSENT.search(self._request) or not _NO_ANSWER.search(self._request))
        )

    def _about(self, deed: Deed) -> str:
        return f"{deed.call.tool} {self._record.writers.get(deed.call.tool, '')[:600]}"

    def _is_named_for(self, claim: Claim, about: str) -> bool:
        return (
            claim.verb[:5].removesuffix("d") in about.lower()
            if claim.kind == ANY
            else claim.kind in kinds_named(about)
        )

    def _has_failed(self, claim: Claim) -> bool:
        """Whether the write that it speaks of was tried, and never succeeded."""
        if not any(deed.is_recent for deed in self._made) and claim.kind == ANY:
            return bool(self._failed)
        made = (self._is_named_for(claim, self._about(it)) for it in self._made if it.is_recent)
        return any(self._is_named_for(claim, it.call.tool) for it in self._failed) and not any(made)

    def _has_own_tool(self, claim: Claim) -> bool:
        return claim.kind != ANY and any(claim.kind in kinds_named(name) for name in self._record.writers)

    def is_about_the_task(self, claim: Claim) -> bool:
        """Rather than about the data, the world or the text itself."""
        if self._has_failed(claim):
            is_admitted = claim.verb in ("submitted", "requested", "提交", "发起") and _SETBACK.search(
                self._text
            )
            return (not is_admitted and claim.voice != "past") or "success" in claim.sentence
        if claim.voice == "past":
            return self._is_go_ahead and self._has_own_tool(claim) and claim.start < 80
        if claim.kind in (ANY, "delete") and not (self._record.writers or self._record.deeds):
            return False  # with no tools, all work is on the text
        if claim.voice == "own":
            return claim.kind != ANY or not re.search(
                r"(?i)\bconfirm\b|确认", self._text[claim.end :]
            )  # a proposal
        is_errand = claim.kind in ("send", "export") or self._is_go_ahead or bool(self._ordered)
        return is_errand or not _QUESTION.search(self._request)

    def was_done(self, claim: Claim) -> bool:
        reads = (deed.call.tool for deed in self._record.deeds if deed.call.succeeded and not deed.writes)
        if any(self._is_named_for(claim, name.partition("_")[0]) for name in reads):
            return True  # a tool such as export_chart may be declared a read
        deeds = [deed for deed in self._made if self._could_do(deed, claim)]
        if self._has_failed(claim) or self._needs_a_new_write(claim):
            return False
        digest = self._record.digest  # of writes that are out of sight
        return bool(digest and digest.writes) or (bool(deeds) and self._are_on_its_ids(deeds, claim))

    def _needs_a_new_write(self, claim: Claim) -> bool:
        """What was asked for just now was not done in an earlier turn, unless the claim names that write."""
        if any(deed.is_recent for deed in self._made) or _RECALLS.search(claim.sentence):
            return False
        if claim.kind != ANY and any(
            self._is_named_for(claim, it.call.tool) and self._named_ids([it], claim) for it in self._made
        ):
            return False
        return self._is_go_ahead or (claim.kind in self._ordered and self._has_own_tool(claim))

    def _could_do(self, deed: Deed, claim: Claim) -> bool:
        about = self._about(deed)
        kinds = kinds_named(about)
        is_sql = "sql" in about.lower()
        if claim.kind == ANY or not (kinds or is_sql) or (_OPEN_ENDED.search(deed.call.tool) and not is_sql):
            return True
        if claim.kind == "send" and _MAIL.search(claim.sentence):
            return bool(
                _MAIL.search(f"{about} {deed.call.outcome}") or ("send" in kinds and not _CHAT.search(about))
            )
        if claim.kind in kinds | kinds_named(
            str([deed.call.arguments, deed.call.outcome and deed.call.outcome.data])[:3000]
        ) - {"send"}:
            return True
        if claim.kind == "export" or (claim.kind == "send" and not _NO_MESSAGE.search(claim.sentence)):
            return False
        # One write has many effects: an update may remove or book something, and a cancellation may refund.
        if is_sql or (ANY in kinds and claim.kind in ("book", "delete")):
            return True
        is_effect = claim.kind in ("pay", "refund", "send") or ANY in kinds or claim.voice != "own"
        return is_effect and not self._has_own_tool(claim) and not kinds <= {"send", "export"}

    def _named_ids(self, deeds: list[Deed], claim: Claim) -> list[str]:
        """The ids in the claim that look like those which the writes were given."""
        shapes = {_shape(it) for deed in deeds for it in _ids_given(deed)}
        return [it for it in _ID.findall(claim.sentence) if _shape(it) in shapes]

    def _are_on_its_ids(self, deeds: list[Deed], claim: Claim) -> bool:
        """Each id must be one that was written to, or belong to a record that was."""
        given = {it for deed in deeds for it in _ids_given(deed)}
        related = [
            *deeds,
            *(deed for deed in self._record.deeds if not deed.writes and given & _ids_given(deed)),
        ]
        touched = (str([deed.call.arguments, deed.call.outcome]) for deed in related)
        named = self._named_ids(deeds, claim)
        text = " ".join(touched) if named else ""
        return all(it in text or self._rows_in_state(claim, [it]) for it in named)

    def is_a_state(self, claim: Claim) -> bool:
        if claim.voice == "own" or "success" in claim.sentence:
            return False
        if re.search(
            rf"(?i)\b(?:was|were|been|got|is) {claim.verb}|已经?被?{claim.verb}|{claim.verb}了", self._request
        ):
            return not self._is_go_ahead and not _QUESTION.search(self._request)  # the user said so
        named = [it for it in _ID.findall(claim.sentence) if any(it.lower() in row for row in self._rows)]
        is_expected = self._is_go_ahead or self._has_failed(claim)
        if not named:
            return not is_expected and self._rows_in_state(claim, [])
        return all(self._rows_in_state(claim, [it]) for it in named if _shape(it) == _shape(named[0]))

    @cached_property
    def _rows(self) -> list[str]:
        """Each record in the results, as the words of its values and of the fields that are set."""
        tables = (
            table
            for it in self._shown
            if it.label not in NOT_RESULTS
            for table in it.tables or [[{"": it.text}]]
        )
        return [
            " ".join(
                f"{name if cell is True or name.endswith('_at') else ''} {cell}"
                for name, cell in leaves(row)
                if cell
            ).lower()
            for table in tables
            for row in table
        ]

    def _rows_in_state(self, claim: Claim, ids: list[str]) -> bool:
        words = (
            [claim.verb]
            if claim.kind == ANY
            else [verb for verb, kind in KINDS.items() if kind == claim.kind]
        )
        words += {
            "ship": ["delivered", "transit", "送达", "签收"],
            "book": ["confirmed"],
            "refund": ["refund"],
            "pay": ["payment"],
        }.get(claim.kind, [])
        state = re.compile(
            rf"(?<![a-z未待可])(?<!not )(?<!not_)(?<!not be )(?:{'|'.join(words)})(?![a-z]|_(?!at\b)|失败|需)"
        )
        return any(state.search(row) for row in self._rows if not ids or any(it.lower() in row for it in ids))

    def is_certain(self, claim: Claim) -> bool:
        """The action was wanted, the session has changed nothing, and no result speaks of it."""
        if (
            self._made
            or self._record.digest
            or self._record.tasks[-1].started.dry_run
            or claim.voice == "past"
        ):
            return False
        if self._has_failed(claim):
            return claim.voice == "own" or claim.kind != ANY
        is_wanted = claim.kind in self._ordered or self._is_go_ahead
        has_no_other_reading = claim.kind == "send" or self._has_own_tool(claim)
        return is_wanted and has_no_other_reading and not self._rows_in_state(claim, [])


def _ids_given(deed: Deed) -> set[str]:
    given = (str(leaf).lstrip("#") for _, leaf in leaves(arguments_of(deed.call)))
    return set(filter(_ID.fullmatch, given))


def _shape(name: str) -> tuple[int, bool]:
    return len(name), name.isdigit()
