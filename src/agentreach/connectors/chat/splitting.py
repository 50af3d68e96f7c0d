"""Makes messages of a text, so that each fits its platform and nothing is lost."""

import re
from bisect import bisect_right
from collections.abc import Callable

from agentreach import ToolError
from agentreach.connectors.chat.platforms import Platform

MAX_PARTS = 10

_LAST_SPACE = re.compile(r".*\s", re.DOTALL)


def messages_of(text: str, platform: Platform, keyword: str = "") -> list[str]:
    """The text itself, or numbered parts. Each holds the keyword, without which a robot would refuse it."""

    def worded(part: str) -> str:
        return part if keyword in part else f"{part}\n{keyword}"

    if len(text) <= platform.room and platform.size(worded(text)) <= platform.room:
        return [worded(text)]
    room = platform.room - platform.size(f"({MAX_PARTS}/{MAX_PARTS})\n\n{keyword}")
    parts: list[str] = []
    while text and len(parts) < MAX_PARTS:
        end = _end_of_part(text[: room + 1], room, platform.size)
        parts.append(text[:end])
        text = text[end:]
    if text:
        raise ToolError(
            f"The text would take over {MAX_PARTS} messages of {platform.title}, so nothing was posted. "
            "Post a summary, and attach the whole as a file.",
            code="too_large",
        )
    return [worded(f"({number}/{len(parts)})\n{part}") for number, part in enumerate(parts, 1)]


def _end_of_part(text: str, room: int, size: Callable[[str], int]) -> int:
    """After a line if that wastes little, else after a word, which keeps a link whole."""
    most = bisect_right(range(1, len(text) + 1), room, key=lambda end: size(text[:end]))
    if most == len(text):
        return most
    if line_end := text.rfind("\n", most // 2, most) + 1:
        return line_end
    space = _LAST_SPACE.match(text, most // 2, most)
    return space.end() if space else most
