"""WeCom's messages and cards, to and from the core's. There is no I/O here.

A template card has room for a few words, and the client cuts off the rest. So what a card says goes in a
Markdown message, and a template card with the buttons follows it. Both show the same reference.
"""

import re

from rich.cells import cell_len, set_cell_size

from agentreach.chat.markup import Dialect, messages_of
from agentreach.chat.transport import Attachment, Card, Message, Place
from agentreach.chat.wecom.connection import Json
from agentreach.chat_text import literal

# WeCom gives its limits in Chinese characters, which are two columns wide.
_TITLE_COLUMNS = 2 * 26
_TEXT_COLUMNS = 2 * 112
_MAX_TEXT_LINES = 4

_HOME_PAGE = "https://work.weixin.qq.com"  # a card without buttons is refused unless it leads somewhere
_STYLES = {"primary": 1, "default": 2, "danger": 3}
_FILE_NAMES = {"image": "image-{}.png", "video": "video-{}.mp4", "file": "file-{}"}

_LAYOUT = re.compile(r"[\\*~`|]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|^[ \t]*[-+=#>]", re.MULTILINE)
_TAG_OR_LINK = re.compile(r"<(?!\s)|\](?=[(:\[]|\Z)|!\Z")
_MENTION = re.compile(r"(?<![A-Za-z0-9._-])@\S+\s?")
_REFERENCE = re.compile(r"#([0-9a-f]{8})\b")


def _escape(text: str) -> str:
    """WeCom documents no escapes, so a tag or a link is broken by a zero-width space, which needs none."""
    return _TAG_OR_LINK.sub("\\g<0>\u200b", _LAYOUT.sub(lambda it: f"{it[0][:-1]}\\{it[0][-1]}", text))


DIALECT = Dialect(
    escape=_escape,
    escape_code=lambda code: literal("wecom", code),
    link=lambda address: f"[{_escape(address)}]({address})",
    room=19_000,  # of 20,480 bytes. The rest is for a card's title
    size=lambda markup: len(markup.encode()),
    line_break="  \n",
    max_tables=10,
)


def message_of(body: Json, request_id: str) -> Message:
    """Of a group's messages, WeCom passes on only those that mention the bot."""
    is_group = body["chattype"] == "group"
    own = _pieces(body)
    quote = _pieces(body["quote"]) if body.get("quote") else []
    text = _text_of(own)
    quoted = _text_of(quote)
    reference = _REFERENCE.search(quoted)
    files = [it for it in [*own, *quote] if it["msgtype"] in _FILE_NAMES]
    return Message(
        str(body["msgid"]),
        Place(str(body["from"]["userid"]), body["chatid"] if is_group else "", is_group, reply_to=request_id),
        _without_the_mention(text) if is_group else text,
        replies_to=reference[1] if reference else "",
        quoted=quoted,
        attachments=tuple(_attachment(number, it) for number, it in enumerate(files, 1)),
    )


def reference_of(key: str) -> str:
    """WeCom gives a message no id, so a quoted card is known by this in its text."""
    return key[:8]


def texts_of(card: Card, key: str) -> list[str]:
    """All that the card says, unless its template card has room for that."""
    if _fits(card):
        return []
    link = [": ".join(card.link)] if card.link else []
    texts = list(messages_of(DIALECT, "", *card.lines, *link)) or [""]
    texts[0] = f"`#{reference_of(key)}` **{_escape(card.title)}**\n\n{texts[0]}"
    texts[-1] += "\n\n↓" if card.buttons else ""
    return texts


def buttons_of(card: Card, key: str) -> Json:
    return template_card(card, key, "\n".join(card.lines) if _fits(card) else "↑")


def template_card(card: Card, key: str, text: str) -> Json:
    """`text` takes the place of the card's lines."""
    shown = {
        "task_id": key,
        "main_title": {"title": _clipped(card.title, _TITLE_COLUMNS), "desc": f"#{reference_of(key)}"},
        "sub_title_text": _clipped(text, _TEXT_COLUMNS),
    }
    if not card.buttons:
        action = {"type": 1, "url": card.link[1] if card.link else _HOME_PAGE}
        return shown | {"card_type": "text_notice", "card_action": action}
    buttons = [{"text": it.label, "style": _STYLES[it.style], "key": it.id} for it in card.buttons]
    return shown | {"card_type": "button_interaction", "button_list": buttons}


def has_room_for(text: str) -> bool:
    return cell_len(text) <= _TEXT_COLUMNS and text.count("\n") < _MAX_TEXT_LINES


def _fits(card: Card) -> bool:
    """What a person is to decide never depends on how their client lays out a card."""
    is_short = cell_len(card.title) <= _TITLE_COLUMNS and has_room_for("\n".join(card.lines))
    return is_short and bool(card.buttons) and card.tone != "asking" and not card.link


def _clipped(text: str, columns: int) -> str:
    return text if cell_len(text) <= columns else set_cell_size(text, columns - 1) + "…"


def _pieces(content: Json) -> list[Json]:
    return list(content["mixed"]["msg_item"]) if content["msgtype"] == "mixed" else [content]


def _text_of(pieces: list[Json]) -> str:
    """A voice message comes as its transcript."""
    return "\n".join(
        it[it["msgtype"]]["content"] for it in pieces if it["msgtype"] in ("text", "voice")
    ).strip()


def _without_the_mention(text: str) -> str:
    """A mention is plain text, so of several none is known to be the bot's."""
    rest, count = _MENTION.subn("", text)
    return rest.strip() if count == 1 else text


def _attachment(number: int, piece: Json) -> Attachment:
    """A file's own name comes only with its download."""
    file = piece[piece["msgtype"]]
    return Attachment(_FILE_NAMES[piece["msgtype"]].format(number), f"{file.get('aeskey', '')} {file['url']}")
