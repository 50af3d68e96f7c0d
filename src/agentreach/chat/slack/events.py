"""Slack's messages as the core's. There is no I/O here."""

import re
from typing import NamedTuple

from agentreach.chat.quotes import words_in
from agentreach.chat.slack.blocks import Json
from agentreach.chat.transport import Attachment, Message, Place

_WRITTEN = (None, "file_share", "thread_broadcast", "me_message")  # other subtypes are edits, joins and such
_REFERENCE = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_QUOTE = re.compile(r"\s*(?:&gt;|>)")
_QUOTE_OF_THE_REST = re.compile(r"\s*(?:&gt;|>){3}")
_WORDS = ("author_name", "pretext", "title", "text", "value")


class Reading(NamedTuple):
    own: str
    quoted: str
    mentions_bot: bool  # outside the quotes


def id_of(channel: str, ts: str) -> str:
    return f"{channel} {ts}"


def message_of(payload: Json, bot_id: str) -> Message | None:
    """A mention may come as two events, `app_mention` and `message`. Both give one id."""
    event = payload["event"]
    is_written = event["type"] in ("message", "app_mention") and event.get("subtype") in _WRITTEN
    if not is_written or event.get("bot_id") or event.get("edited") or event["user"] in (bot_id, "USLACKBOT"):
        return None
    channel = event["channel"]
    root = event.get("thread_ts", "")
    is_group = not (event.get("channel_type") == "im" or channel.startswith("D"))
    reading = read(event, bot_id)
    is_overheard = is_group and not reading.mentions_bot
    if is_overheard and not root:
        return None
    place = Place(
        event["user"],
        channel,
        is_group,
        thread=root or (event["ts"] if is_group else ""),
        has_outsiders=bool(payload.get("is_ext_shared_channel")),
    )
    return Message(
        id_of(channel, event["ts"]),
        place,
        reading.own,
        replies_to=id_of(channel, root) if root else "",
        quoted=reading.quoted,
        attachments=tuple(map(attachment_of, files_of(event))),
        more=event["ts"] if event["type"] == "app_mention" else "",  # that event may lack the files
        is_overheard=is_overheard,
    )


def read(message: Json, bot_id: str) -> Reading:
    """Lines behind `>`, forwarded messages and previews of links are quoted."""
    mention = re.compile(rf"<@{re.escape(bot_id)}(?:\|[^<>]*)?>")
    own: list[str] = []
    quoted: list[str] = []
    mentions_bot = is_code = is_quoted = quotes_the_rest = False
    for written in (message.get("text") or "").split("\n"):
        line = mention.sub("", written)
        if not is_code:
            quotes_the_rest = quotes_the_rest or bool(_QUOTE_OF_THE_REST.match(line))
            is_quoted = quotes_the_rest or bool(_QUOTE.match(line))
        is_code ^= line.count("```") % 2 == 1
        (quoted if is_quoted else own).append(line)
        mentions_bot |= bool(mention.match(written) if is_quoted else mention.search(written))
    quoted += dict.fromkeys(words_in(message.get("attachments"), _WORDS))
    return Reading(_plain("\n".join(own)), _plain("\n".join(quoted)), mentions_bot)


def files_of(message: Json) -> list[Json]:
    """Those of the messages that it forwards too."""
    holders = [message, *(message.get("attachments") or [])]
    return [file for it in holders for file in it.get("files") or [] if file.get("mode") != "tombstone"]


def attachment_of(file: Json) -> Attachment:
    """In a Slack Connect channel, an event gives only the id."""
    return Attachment(file.get("name") or file["id"], file["id"])


def _plain(text: str) -> str:
    text = _REFERENCE.sub(lambda it: _as_typed(it[1], it[2] or ""), text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()


def _as_typed(target: str, label: str) -> str:
    if target[0] in "@#":
        return target[0] + (label or target[1:])
    if target[0] == "!":
        return label or f"@{target[1:]}"
    if label and target in (label, f"mailto:{label}", f"tel:{label}", f"http://{label}"):
        return label  # Slack made the link
    return f"{label} ({target})" if label else target
