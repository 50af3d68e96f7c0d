"""Text on chat platforms, for the bots and for the `chat` connector: keeping it literal, and splitting it."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator

from agentreach.images import image_type

# The places where plain text would turn into a mention or a link.
_MARKUP = {
    "feishu": re.compile(r"(?<=<)(?=/?(?:at|link|person|[abisu])\b)|(?<=\])(?=\()", re.IGNORECASE),
    "wecom": re.compile(r"(?<=<)(?=@|/?a\b)", re.IGNORECASE),
}
_LAST_SPACE = re.compile(r".*\s", re.DOTALL)
_TOO_FAST = re.compile(
    r"too (fast|many (request|message))|frequen|rate.?limit|频繁|太快|过快|限流", re.IGNORECASE
)


def literal(platform: str, text: str) -> str:
    """For a message of plain text. Where a platform has no escapes, a zero-width space breaks its markup."""
    if platform == "slack":
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP[platform].sub("\u200b", text) if platform in _MARKUP else text


def is_image(content: bytes) -> bool:
    """PNG or JPEG, which every platform shows in the chat itself."""
    return image_type(content) in ("image/png", "image/jpeg")


def tells_of_a_throttle(refusal: str) -> bool:
    """Some codes have several meanings, so a platform's words are all there is to go by."""
    return bool(_TOO_FAST.search(refusal))


def parts_of(text: str, room: int, size: Callable[[str], int]) -> Iterator[str]:
    """Each fits the room. `size` counts at least one for each character."""
    start = 0
    while start < len(text):
        end = start + max(1, _end_of_part(text[start : start + room + 1], room, size))
        yield text[start:end]
        start = end


def _end_of_part(text: str, room: int, size: Callable[[str], int]) -> int:
    """After a line if that wastes little, else after a word, which keeps a link whole."""
    most = bisect_right(range(1, len(text) + 1), room, key=lambda end: size(text[:end]))
    if most == len(text):
        return most
    if line_end := text.rfind("\n", most // 2, most) + 1:
        return line_end
    space = _LAST_SPACE.match(text, most // 2, most)
    return space.end() if space else most
