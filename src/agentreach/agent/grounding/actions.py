"""Holds the actions that an answer claims against the writes that were tried."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from msgspec.structs import replace

from agentreach.agent.grounding.claims import KINDS, Claim, find_claims
from agentreach.agent.grounding.verdict import NOT_RESULTS, REQUEST, Action, Evidence, Unverified
from agentreach.agent.grounding.vocabulary import DEEDS, words

_ALL = frozenset([*DEEDS, "mail"])
_SQL = _ALL - {"send", "mail"}
_TOOL_WORDS = {kind: frozenset(words(deed.tools)) for kind, deed in DEEDS.items()}
_CHINESE_WORDS = {verb: kind for verb, kind in KINDS.items() if not verb.isascii() and len(verb) > 1}
_OPEN_ENDED = frozenset(
    words("run exec execute shell bash command script http api call invoke browser click delegate workflow")
)
_STORES = re.compile(r"(?<![a-z])(?:save|write|archive|generate)s?(?![a-z])")
_MAIL = re.compile(r"mail|smtp|outlook|邮件|邮箱")
_MESSAGE_NOUNS = re.compile("(?i)messages?|e?mails?|comments?|notifications?|posts?")
_CHAT = re.compile(r"slack|dingtalk|feishu|lark|wecom|wechat|telegram|sms|chat|group|钉钉|飞书|微信|短信|群")
# A tool of one kind can honestly be told in the words of another.
_ALSO_DONE_BY = {
    "create": {"change"},
    "change": {"create", "delete", "operate", "pay"},
    "operate": {"change"},
}
_THINGS = {
    "export": re.compile(
        r"file|report|sheet|excel|csv|pdf|xlsx|archive|document|export|文件|报[告表]|表格|文档"
    ),
    "send": re.compile(r"mail|message|post|comment|notif|alert|invit|reply|邮件|消息|通知|评论"),
    "pay": re.compile(r"refund|payment|charge|transfer|money|[$¥€]|款"),
    "create": re.compile(r"ticket|invit|event|order|request|工单|邀请|申请"),
}
_ASKS = re.compile(
    r"(?i)[?？吗]|^\W*(?:what|who|when|where|why|how|which|explain|describe|list|show"
    r"|tell me|give me|find|check"
    r"|look|get|summari[sz]e|compare|count|write|translate)\b"
    r"|查|看|多少|什么|哪|怎么|是否|统计|分析|介绍|解释|列出|总结"
)
_ASKS_HOW = re.compile(r"(?i)^\W*(?:what|why|how|explain|describe)\b|了[吗没]|是否|为什么|如何|怎么|什么")
_MESSAGE = re.compile(
    r"\b(?:the|your|an?) (?:e-?mail|mail|message|report|notification) has|邮[件箱]|消息|[周日月]报|群|给"
)
_ERRANDS = frozenset(words("sent emailed mailed exported uploaded 发送 发给 寄出 导出 上传 清理"))
_JUST_NOW = re.compile(r"\b(?:been|now)\b|已")
# States as data spells them, so that 已发货 is recognised in {"status": "shipped"}.
_STATES = [
    words(group)
    for group in (
        "shipped dispatched delivered transit fulfilled way 发货 发出 发往 寄出 送达",
        "sent delivered emailed notified 发送 发出 发给 发到 通知 送达",
        "cancelled canceled void 取消 撤销",
        "paid settled through 支付 付款",
        "refunded 退款",
        "closed resolved 关闭",
        "approved 批准",
        "rejected 驳回",
        "deleted removed 删除",
        "created placed 创建 下单",
        "updated modified changed 更新 修改",
        "assigned assignee 分配 指派",
        "submitted 提交",
        "published released 发布 上架",
        "disabled inactive suspended locked frozen 禁用 停用 冻结 锁定 下架",
        "enabled active activated 启用 开通 开启",
        "deployed 部署",
        "escalated upgraded 升级",
        "archived 归档",
        "booked reserved confirmed scheduled 预订 预约 安排",
    )
]
# A write that was refused was still asked for, and an answer that owns up to the refusal may say so.
_ATTEMPTS = frozenset(words("submitted requested triggered 提交 发起"))
_SETBACK = re.compile(
    r"(?i)approv|denied|reject|declin|refus|fail|block|timed out|审批|批准|拒|驳回|失败|拦截|超时"
)
_GOES_ON = re.compile(r" ?(?:并|同时|且|还|也|顺便)")
_TOPIC = re.compile(r"(?=(\b[a-z]{5}|[一-鿿]{2}))")
_MAX_CLAIMS = 200


def false_claims(text: str, evidence: Sequence[Evidence], actions: Sequence[Action]) -> list[Unverified]:
    record = _Record(evidence, actions)
    return [
        Unverified(text[claim.start : claim.end], "action", claim.start, claim.end)
        for place, claim in enumerate(record.unmade(text))
        if place >= _MAX_CLAIMS or record.is_agents(claim)
    ]


def could_do(tool: str, description: str, kind: str) -> bool:
    return not _abilities(tool, description).isdisjoint({kind, *_ALSO_DONE_BY.get(kind, ())})


def is_made_for(tool: str, kind: str) -> bool:
    return kind in _kinds_named(tool)


def _kinds_named(text: str) -> set[str]:
    found = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower()))
    found |= {word.removesuffix("s") for word in found}
    kinds = {kind for kind, known in _TOOL_WORDS.items() if not known.isdisjoint(found)}
    return kinds | {kind for verb, kind in _CHINESE_WORDS.items() if verb in text}


@lru_cache(maxsize=1024)
def _abilities(tool: str, description: str) -> frozenset[str]:
    """What a tool may do, going by its name and description. If they do not tell, it may do anything."""
    about = f"{tool} {description[:400]}"
    kinds = _kinds_named(about)
    if re.search(r"(?i)(?<![a-z])sql", about) and "send" not in kinds:
        return _SQL
    if _STORES.search(about.lower()):  # write_csv makes a file; write_row may store anything
        kinds |= {"export"} if kinds - {"any"} else {"export", "create", "change"}
    if not kinds - {"any"} or not _OPEN_ENDED.isdisjoint(re.findall("[a-z]+", tool.lower())):
        return _ALL
    if _kinds_named(_MESSAGE_NOUNS.sub("", about)) in ({"delete"}, {"change"}):  # delete_messages sends none
        kinds.discard("send")
    if "send" in kinds and (_MAIL.search(about.lower()) or not _CHAT.search(about.lower())):
        kinds.add("mail")
    return frozenset(kinds)


def _covers(abilities: frozenset[str], claim: Claim) -> bool:
    by_mail = _MAIL.search(claim.verb) or (_MAIL.search(claim.clause) and not _CHAT.search(claim.clause))
    if by_mail and (claim.kind == "send" or claim.verb.startswith(("on ", "went", "gone"))):
        return "mail" in abilities
    if claim.kind == "any" or not abilities.isdisjoint({claim.kind, *_ALSO_DONE_BY.get(claim.kind, ())}):
        return True
    if claim.verb in ("removed", "cleared", "移除", "清除", "清空"):
        return "change" in abilities
    if claim.verb in ("published", "发布"):  # which SQL does by changing a status
        return abilities == _SQL
    # "Created the report" and "sent the refund" take their kind from the thing.
    is_vague = claim.kind in ("create", "change")
    kinds = _THINGS if is_vague else ("pay", "create") if claim.verb in ("sent", "发出", "发送") else ()
    return any(kind in abilities and _THINGS[kind].search(claim.clause) for kind in kinds)


class _Record:
    def __init__(self, evidence: Sequence[Evidence], actions: Sequence[Action]) -> None:
        self._evidence = evidence
        self._succeeded = {_abilities(a.tool, a.description) for a in actions if a.succeeded}
        self._about = " ".join(f"{a.tool} {a.description[:400]}" for a in actions if a.succeeded).lower()
        self._failed = {_abilities(a.tool, a.description) for a in actions if not a.succeeded}

    def unmade(self, text: str) -> Iterator[Claim]:
        tried = _ATTEMPTS if self._failed and _SETBACK.search(text) else ()
        follows_deed = False
        for claim in find_claims(text):
            if claim.verb in tried or self._did(claim):
                follows_deed = True
            elif follows_deed and claim.voice == "told" and _GOES_ON.match(claim.clause):
                yield replace(claim, voice="announced")  # 已发送，并冻结了… has one doer
            else:
                yield claim

    def _did(self, claim: Claim) -> bool:
        if any(_covers(abilities, claim) for abilities in self._succeeded):
            return True
        # Any write creates its own record: "created the transfer", 已创建调拨单.
        thing = claim.clause.partition(claim.verb)[2][:16]
        return claim.kind == "create" and any(topic in self._about for topic in _TOPIC.findall(thing))

    def is_agents(self, claim: Claim) -> bool:
        """Whether the claim is about the agent's own work, rather than about the data or the world."""
        if claim.voice == "own":
            return True
        expected = self._was_asked_for(claim) or any(_covers(abilities, claim) for abilities in self._failed)
        if claim.voice == "told" and not expected and not self._is_news(claim):
            return False
        return not self._is_in_data(claim, expected)

    def _is_news(self, claim: Claim) -> bool:
        """Unasked, "the file has been exported" tells of the task; "the API has been changed" may not."""
        if claim.kind in ("send", "any") and _MESSAGE.search(claim.clause):
            return True
        has_results = any(piece.label not in NOT_RESULTS for piece in self._evidence)
        is_errand = claim.verb in _ERRANDS or (has_results and claim.kind in ("send", "export", "create"))
        return is_errand and _JUST_NOW.search(claim.clause) is not None

    def _was_asked_for(self, claim: Claim) -> bool:
        if any(_covers(kinds, claim) for kinds in self._ordered):
            return True
        # "Yes, go ahead" names no action, but asks for one.
        latest = self._requests[-1] if self._requests else ""
        is_vague = not _ASKS.search(latest) and not _kinds_named(latest) - {"any"}
        return is_vague and (claim.kind == "send" or bool(_JUST_NOW.search(claim.clause)))

    @cached_property
    def _requests(self) -> list[str]:
        pieces = (piece for piece in self._evidence if piece.label == REQUEST)
        return [chunk[:2000] for piece in pieces for chunk in piece.chunks()][-4:]

    @cached_property
    def _ordered(self) -> list[frozenset[str]]:
        named = (
            _kinds_named(request) - {"any"} for request in self._requests if not _ASKS_HOW.search(request)
        )
        return [frozenset([*kinds, "mail"]) for kinds in named if kinds]

    @cached_property
    def _rows(self) -> list[str]:
        pieces = (piece for piece in self._evidence if piece.shown and piece.label != REQUEST)
        return re.split(
            r"\},\s*\{|\n", "\n".join(chunk for piece in pieces for chunk in piece.chunks()).lower()
        )

    def _is_in_data(self, claim: Claim, strictly: bool) -> bool:
        """When an action was asked for, only a value in the row that the claim names will do."""
        verb = claim.verb.split()[-1]
        groups = _STATES[1:] if _MESSAGE.search(claim.clause) else _STATES  # a mail is not shipped
        states = {verb, *(state for group in groups if verb in group for state in group)}
        ending = (
            r'(?![a-z_]|"?: ?(?:false|null|0\b)|失败)' if strictly else r'(?![a-z]|\w*"?: ?(?:false|null))'
        )
        if strictly:  # 关闭工单需要确认 speaks of closing, but is no state
            ending += "(?:(?<=已..)|(?![一-鿿])|(?=成功|完[成毕]|[中了]))"
        state = re.compile(
            rf"(?<![a-z未待])(?<!not )(?<!not_)(?<!not be )(?:{'|'.join(sorted(states))}){ending}"
        )
        rows = [row for row in self._rows if state.search(row)]
        ids = re.findall(r"\d{3,}", claim.clause)[:5] if strictly else []
        named = [number for number in ids if any(number in row for row in self._rows)]
        return any(number in row for row in rows for number in named) if named else bool(rows)
