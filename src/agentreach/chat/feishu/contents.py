"""Feishu's messages and cards, to and from the core's. There is no I/O here."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import msgspec

from agentreach.chat.markup import Dialect
from agentreach.chat.quotes import words_in
from agentreach.chat.transport import Attachment, Button, Card, ClickReply, Message, Place
from agentreach.chat_text import literal

Json = dict[str, Any]

_MARKUP = re.compile(r"[<>&*_~\[\]`#|\\$!]|:(?=\w+:)|^[ \t]*[-+=]", re.MULTILINE)
_COLOURS = {"asking": "orange", "good": "green", "bad": "red", "neutral": "grey"}
_FILE_TYPES = {".pdf": "pdf", ".doc": "doc", ".xls": "xls", ".ppt": "ppt"}
_TEXT_KEYS = ("title", "text", "content", "summary", "name", "href")
_TYPED = ("text", "post")  # the kinds of message that a person writes


def _escape(text: str) -> str:
    return _MARKUP.sub(lambda it: f"{it[0][:-1]}&#{ord(it[0][-1])};", text)


def _literal(text: str) -> str:
    return literal("feishu", text)


DIALECT = Dialect(
    escape=_escape,
    escape_code=_literal,
    link=lambda address: f"[{_escape(address)}]({address})",
    room=12_000,  # a card may have 30 KB, and its JSON is sent inside JSON
    max_tables=4,
)


def message_of(event: Json, bot_id: str) -> Message | None:
    """None unless a person wrote it, privately or with a mention of the bot."""
    message = event["message"]
    mentions = message.get("mentions") or []
    is_group = message["chat_type"] != "p2p"
    if event["sender"]["sender_type"] != "user" or (is_group and not _mentions_bot(mentions, bot_id)):
        return None
    message_id = message["message_id"]
    kind = message["message_type"]
    text, attachments = read(message_id, kind, message["content"], mentions, bot_id)
    user = event["sender"]["sender_id"]["open_id"]
    parent = message.get("parent_id") or ""
    return Message(
        message_id,
        Place(user, message["chat_id"], is_group, message.get("thread_id") or "", message_id),
        text if kind in _TYPED else "",
        replies_to=parent,
        quoted="" if kind in _TYPED or kind == "merge_forward" else text,
        attachments=attachments,
        more=message_id if kind == "merge_forward" else "",
    )


def is_own_request(item: Json, place: Place, bot_id: str) -> bool:
    """Whether a quoted message is one in which the same person asked the bot in the same thread."""
    is_here = bool(place.thread) and item.get("thread_id") == place.thread
    was_asked = not place.is_group or _mentions_bot(item.get("mentions") or [], bot_id)
    is_typed = item["msg_type"] in _TYPED and not item.get("upper_message_id")
    return is_here and was_asked and is_typed and item.get("sender", {}).get("id") == place.user


def _mentions_bot(mentions: list[Json], bot_id: str) -> bool:
    return any(_id_in(it) == bot_id for it in mentions)


def read(
    message_id: str, kind: str, content: str, mentions: list[Json], bot_id: str
) -> tuple[str, tuple[Attachment, ...]]:
    """A message's text and files."""
    try:
        body = msgspec.json.decode(content, type=Json)
    except msgspec.DecodeError:  # of a forwarded bundle, or of a recalled message
        return "", ()
    pieces = [body] if kind != "post" else [it for line in _lines_of(body) for it in (*line, {"text": "\n"})]
    if kind == "post":
        text = "\n".join([body.get("title") or "", "".join(map(_text_of, pieces))])
    elif kind == "text":
        text = body["text"]
    else:
        text = "\n".join(words_in(body, _TEXT_KEYS))
    names = {it["key"]: "" if _id_in(it) == bot_id else f"@{it.get('name', '')}" for it in mentions}
    text = re.sub(r"@_user_\d+", lambda it: names.get(it[0], it[0]), text)
    has_files = kind in ("post", "file", "image", "media", "audio")
    return text.strip(), tuple(_attachments(message_id, kind, pieces if has_files else []))


def markdown_card(markup: str) -> Json:
    return _card([{"tag": "markdown", "content": markup}])


def plain_text(markup: str) -> Json:
    """For markup that Feishu refuses as a card."""
    return {"text": _literal(re.sub(r"&#(\d{2,3});", lambda it: chr(int(it[1])), markup))}


def card_json(card: Card) -> Json:
    elements: list[Json] = [{"tag": "div", "text": _plain(line)} for line in _grouped(card.lines)]
    buttons = [_button(it) for it in card.buttons]
    if card.link:
        label, url = card.link
        opens = {"type": "open_url", "default_url": url}
        buttons.append({"tag": "button", "type": "text", "text": _plain(label), "behaviors": [opens]})
    if buttons:
        columns = [{"tag": "column", "width": "auto", "elements": [it]} for it in buttons]
        elements.append({"tag": "column_set", "flex_mode": "flow", "columns": columns})
    return _card(elements) | {"header": {"title": _plain(card.title), "template": _COLOURS[card.tone]}}


def click_response(reply: ClickReply) -> Json:
    toast = {"type": "warning" if reply.is_refusal else "success", "content": reply.notice}
    return {"toast": toast} | ({"card": {"type": "raw", "data": card_json(reply.card)}} if reply.card else {})


def file_type(name: str) -> str:
    return _FILE_TYPES.get(PurePath(name).suffix.lower(), "stream")


def _card(elements: list[Json]) -> Json:
    return {"schema": "2.0", "config": {"update_multi": True}, "body": {"elements": elements}}


def _grouped(lines: tuple[str, ...]) -> Iterator[str]:
    """A card may have 200 elements."""
    size = len(lines) // 40 + 1
    return ("\n".join(lines[start : start + size]) for start in range(0, len(lines), size))


def _plain(text: str) -> Json:
    return {"tag": "plain_text", "content": _literal(text)}


def _button(button: Button) -> Json:
    calls_back = {"type": "callback", "value": {"id": button.id}}
    return {"tag": "button", "type": button.style, "text": _plain(button.label), "behaviors": [calls_back]}


def _id_in(mention: Json) -> Any:
    """An event gives all of a user's ids, and the message API only one."""
    return mention["id"].get("open_id") if isinstance(mention["id"], dict) else mention["id"]


def _lines_of(post: Json) -> list[list[Json]]:
    return post.get("content") or []


def _text_of(piece: Json) -> str:
    if piece.get("tag") == "at":
        return str(piece.get("user_id", ""))
    text = str(piece.get("text", ""))
    return f"{text} ({piece['href']})" if piece.get("href") not in (None, text) else text


def _attachments(message_id: str, kind: str, pieces: list[Json]) -> Iterator[Attachment]:
    for number, piece in enumerate(it for it in pieces if it.get("file_key") or it.get("image_key")):
        if key := piece.get("file_key"):
            name = piece.get("file_name") or ("voice.opus" if kind == "audio" else "video.mp4")
            yield Attachment(name, f"{message_id} file {key}")
        else:
            yield Attachment(f"image-{number + 1}.png", f"{message_id} image {piece['image_key']}")
