"""The core's answers and cards as Block Kit. There is no I/O here.

All text goes out as `rich_text`, in which Slack parses nothing. Its `mrkdwn` has no escape for `*` or `_`,
and shows no emphasis next to a Chinese character. So the dialect is our own: its marks are noncharacters,
which Unicode sets aside for such use, and they become styles here.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from agentreach.chat.markup import Dialect
from agentreach.chat.transport import Button, Card, Text
from agentreach.chat_text import literal

Json = dict[str, Any]

_BOLD, _ITALIC, _STRUCK, _LINK, _BACKTICK = map(chr, range(0xFDD0, 0xFDD5))
_STYLES = {_BOLD: "bold", _ITALIC: "italic", _STRUCK: "strike", "`": "code"}
_ESCAPES = str.maketrans({"`": _BACKTICK} | dict.fromkeys([_BOLD, _ITALIC, _STRUCK, _LINK, _BACKTICK], ""))
_MARKS = "".join(_STYLES)
_PIECE = re.compile(f"{_LINK}(https?://[!-_a-~]+){_LINK}|([{_MARKS}])|([^{_MARKS}{_LINK}]+)")
_CODE_BLOCK = re.compile(r"\n*^```\n(.*?)\n```$\n*", re.DOTALL | re.MULTILINE)
_ELEMENT_BYTES = 90  # of the JSON around one run of text
_NOTIFICATION_CHARACTERS = 200


def _escape(text: str) -> str:
    return text.translate(_ESCAPES)


def _size(markup: str) -> int:
    return len(msgspec.json.encode(markup)) + _ELEMENT_BYTES * sum(map(markup.count, _MARKS + _LINK))


DIALECT = Dialect(
    escape=_escape,
    escape_code=_escape,
    link=lambda address: _LINK + address + _LINK,
    room=10_000,  # Slack is reported to refuse blocks of more than about 13,000 characters
    size=_size,
    bold=_BOLD,
    italic=_ITALIC,
    struck=_STRUCK,
)


def message_json(content: Text | Card) -> Json:
    """The arguments that a new message and an update have in common."""
    if isinstance(content, Card):
        return {"blocks": _card(content), **_notification(content.title)}
    parts = list(_parts(content.markup))
    words = "".join(it.get("url") or it["text"] for part in parts for it in part["elements"])
    return {"blocks": [{"type": "rich_text", "elements": parts or [_section(" ")]}], **_notification(words)}


def _notification(text: str) -> Json:
    """Slack would find mentions in this text, though it shows it only in notifications."""
    return {"text": literal("slack", text[:_NOTIFICATION_CHARACTERS]) or " ", "parse": "none"}


def _parts(markup: str) -> Iterator[Json]:
    for number, part in enumerate(_CODE_BLOCK.split(markup)):
        if elements := list(_elements(part)):
            kind = "rich_text_preformatted" if number % 2 else "rich_text_section"
            yield {"type": kind, "elements": elements}


def _elements(markup: str) -> Iterator[Json]:
    styles: set[str] = set()
    for address, mark, text in _PIECE.findall(markup):
        style = {"style": dict.fromkeys(sorted(styles), True)} if styles else {}
        if mark:
            styles ^= {_STYLES[mark]}
        elif address:
            yield {"type": "link", "url": address, **style}
        else:
            yield {"type": "text", "text": text.replace(_BACKTICK, "`"), **style}


def _card(card: Card) -> list[Json]:
    sections = [_section(card.title, style={"bold": True})]
    if lines := "\n".join(card.lines):
        sections.append(_section(lines))
    if card.link:
        label, url = card.link
        link = {"type": "link", "url": url, "text": label}
        sections.append({"type": "rich_text_section", "elements": [link]})
    blocks = [{"type": "rich_text", "elements": sections}]
    if card.buttons:
        blocks.append({"type": "actions", "elements": [_button(it) for it in card.buttons]})
    return blocks


def _section(text: str, **more: Json) -> Json:
    return {"type": "rich_text_section", "elements": [{"type": "text", "text": text, **more}]}


def _button(button: Button) -> Json:
    style = {} if button.style == "default" else {"style": button.style}
    label = {"type": "plain_text", "text": button.label}
    return {"type": "button", "action_id": button.id, "text": label, **style}
