"""DingTalk's messages, cards and files, to and from the core's. There is no I/O here."""

import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import PurePath
from typing import Any

import msgspec

from agentreach.chat.markup import Dialect, messages_of
from agentreach.chat.quotes import words_in
from agentreach.chat.transport import Attachment, Card, Click, ClickReply, Message, Place, Text, Upload
from agentreach.chat.zipping import zipped
from agentreach.core.codec import clip, to_text

Json = dict[str, Any]

MESSAGES = "/v1.0/im/bot/messages/get"
CLICKS = "/v1.0/card/instances/callback"
OUTSIDER = "$:"  # how an encrypted `senderId` begins. No message can be addressed to one
MAX_VALUE_BYTES = 1000  # of one of a card's variables, as DingTalk documents it

# The public templates of the official SDK, which any app may use.
_MARKDOWN_TEMPLATE = "589420e2-c1e2-46ef-a5ed-b8728e654da9.schema"
_BUTTONS_TEMPLATE = "1366a1eb-bc54-4859-ac88-517c56a9acb1.schema"

# A "!" at the end of a piece would make the link after it a picture, which is fetched unasked.
_MARKUP = re.compile(r"[\\`*_~\[\]<>#]|!\Z|&(?=#?\w+;)|^[ \t]*[-+=]", re.MULTILINE)
_TAG_OR_LINK = re.compile(r"(?<=<)(?=/?(?:a|img|font)\b)|(?<=\])(?=\()", re.IGNORECASE)
_GAP = "… ↑"
_COLOURS = {"primary": "blue", "danger": "red", "default": "gray"}
_FILE_TYPES = {"xlsx", "pdf", "zip", "rar", "doc", "docx"}
_TEXT_KEYS = ("title", "text", "content", "summary", "chatRecord", "recognition")
_UNNAMED = {"audio": "voice.amr", "video": "video.mp4"}


def _defuse(text: str) -> str:
    """With a zero-width space, since DingTalk does not promise to honour escapes or code."""
    return _TAG_OR_LINK.sub("\u200b", text)


def _escape(text: str) -> str:
    return _MARKUP.sub(lambda it: f"{it[0][:-1]}\\{it[0][-1]}", _defuse(text))


DIALECT = Dialect(
    escape=_escape,
    escape_code=_defuse,
    link=lambda address: f"[{_escape(address)}]({address})",
    room=2500,  # a card of over some 3,000 characters is reported to show blank
    size=len,
    line_break="  \n",
)


def message_of(data: Json) -> Message | None:
    """None unless it is private or mentions the bot."""
    is_group = data["conversationType"] != "1"
    if is_group and not data.get("isInAtList", True):
        return None
    kind = data["msgtype"]
    body = data["text"] if kind == "text" else data.get("content") or {}
    replied = body.get("repliedMsg") or {}
    own = _own_words(kind, body)
    quoted = [*words_in(body, _TEXT_KEYS)] if own is None else []
    quoted += words_in(replied, _TEXT_KEYS)
    files = [*_files_in(kind, {} if own and kind == "audio" else body)]
    files += _files_in(replied.get("msgType", ""), replied.get("content"))
    webhook = f"{data.get('sessionWebhookExpiredTime', 0)} {data.get('sessionWebhook', '')}"
    return Message(
        data["msgId"],
        Place(_sender_of(data), data["conversationId"], is_group, reply_to=webhook),
        (own or "").strip(),
        replies_to=data.get("originalProcessQueryKey") or "",
        quoted="\n".join(quoted),
        attachments=tuple(
            Attachment(name or f"image-{number}.png", code) for number, (name, code) in enumerate(files, 1)
        ),
    )


def click_of(data: Json, own_corp: str | None) -> Click:
    pressed = msgspec.json.decode(data["content"])["cardPrivateData"]["actionIds"]
    is_ours = not own_corp or data.get("corpId") in (None, "", own_corp)
    return Click(("" if is_ours else OUTSIDER) + str(data["userId"]), str(pressed[0]))


def open_webhook(place: Place, now: float) -> str:
    """Its session webhook, unless that has lapsed."""
    until, _, webhook = place.reply_to.partition(" ")
    return webhook if webhook and now < int(until) / 1000 else ""


def new_card(place: Place, content: Text | Card, key: str, robot: str) -> Json:
    is_card = isinstance(content, Card)
    values = card_values(content) if isinstance(content, Card) else {"markdown": content.markup}
    preview = values.get("title") or preview_of(values["markdown"])
    # A card with buttons is for its reader alone.
    space = {"supportForward": not is_card, "lastMessageI18n": dict.fromkeys(("ZH_CN", "EN_US"), preview)}
    card = {
        "cardTemplateId": _BUTTONS_TEMPLATE if is_card else _MARKDOWN_TEMPLATE,
        "outTrackId": key,
        "callbackType": "STREAM",
        "cardData": {"cardParamMap": values},
        "userIdType": 1,
    }
    if place.is_group:
        return card | {
            "openSpaceId": f"dtv1.card//IM_GROUP.{place.chat}",
            "imGroupOpenSpaceModel": space,
            "imGroupOpenDeliverModel": {"robotCode": robot},
        }
    return card | {
        "openSpaceId": f"dtv1.card//IM_ROBOT.{place.user}",
        "imRobotOpenSpaceModel": space,
        "imRobotOpenDeliverModel": {"spaceType": "IM_ROBOT", "robotCode": robot},
    }


def card_values(card: Card) -> dict[str, str]:
    """The template's variables. Its title and its tips are plain text."""
    buttons: list[Json] = [
        {"text": it.label, "id": it.id, "request": True, "color": _COLOURS[it.style]} for it in card.buttons
    ]
    if card.link:
        label, url = card.link
        buttons.append({"text": label, "url": url, "iosUrl": url, "color": "gray"})
    return {
        "title": card.title,
        "markdown": "\n\n".join(_fitting(_lines_of(card))),
        "tips": "",
        "sys_full_json_obj": to_text({"msgButtons": buttons}),
    }


def fits(card: Card) -> bool:
    lines = _lines_of(card)
    return _fitting(lines) == lines


def texts_of(card: Card, *more: str) -> Iterator[str]:
    """All that the card says, for ordinary messages."""
    link = [": ".join(card.link)] if card.link else []
    return messages_of(DIALECT, "", card.title, *card.lines, *filter(None, more), *link)


def card_change(values: dict[str, str]) -> Json:
    return {"cardData": {"cardParamMap": values}, "cardUpdateOptions": {"updateCardDataByKey": True}}


def click_response(reply: ClickReply) -> Json:
    return card_change((card_values(reply.card) if reply.card else {}) | {"tips": reply.notice})


def preview_of(markup: str) -> str:
    """For the list of chats and for a phone's notification."""
    words = re.sub(r"\\(.)|[*`]", lambda it: it[1] or "", markup[:200])
    return clip(" ".join(words.split()), 60) or "…"


def file_type(name: str) -> str:
    return PurePath(name).suffix.removeprefix(".").lower()


def as_accepted(upload: Upload) -> Upload:
    """A file of a type that DingTalk does not send goes inside a zip file."""
    return upload if file_type(upload.name) in _FILE_TYPES else zipped(upload)


def _lines_of(card: Card) -> list[str]:
    return [_escape(it).replace("\n", DIALECT.line_break) for it in card.lines]


def _fitting(lines: list[str]) -> list[str]:
    """The longest give way, each to a mark that points at the whole text above the card."""
    sizes = [len(f"{it}\n\n".encode()) for it in lines]
    if sum(sizes) <= MAX_VALUE_BYTES:
        return lines
    gap_bytes = len(f"{_GAP}\n\n".encode())
    by_size = sorted(range(len(lines)), key=sizes.__getitem__)
    used = accumulate(sizes[at] + gap_bytes for at in by_size)
    kept = {at for at, total in zip(by_size, used, strict=True) if total + gap_bytes <= MAX_VALUE_BYTES}
    return [
        it if at in kept else _GAP for at, it in enumerate(lines) if at in kept or at - 1 in kept or not at
    ]


def _sender_of(data: Json) -> str:
    """A user id is unique only within one organization, so that of another must not pass for ours."""
    is_ours = data.get("senderCorpId") in (None, "", data.get("chatbotCorpId"))
    if is_ours and data.get("senderStaffId"):
        return str(data["senderStaffId"])
    return OUTSIDER + str(data["senderId"]).removeprefix(OUTSIDER)


def _own_words(kind: str, body: Json) -> str | None:
    """None for a kind of message that a person only passes on."""
    match kind:
        case "text":
            return str(body["content"])
        case "richText":
            return "".join(it.get("text", "") for it in body["richText"])
        case "audio":
            return str(body.get("recognition") or "")
    return None


def _files_in(kind: str, body: Any) -> Iterator[tuple[str, str]]:
    """The name and the download code of each. A picture has no name."""
    for piece in body.get("richText") or [body] if isinstance(body, dict) else ():
        if code := piece.get("downloadCode"):
            yield piece.get("fileName") or _UNNAMED.get(kind, ""), code
