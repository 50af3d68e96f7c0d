"""Text for a person who decides on it: no character can hide another, reorder it, or steer a terminal."""

import re

_UNSEEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u180e\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff"
    r"\ufff9-\ufffb\ud800-\udfff\U000e0000-\U000e007f]"
    r"|(?<=[ -~])[\u200c\u200d]"  # joiners belong in emoji and in some scripts
)


def printable(text: str) -> str:
    """With such characters spelled out as in JSON, so that JSON keeps its meaning."""
    return _UNSEEN.sub(_spelled, text.replace("\r\n", "\n"))


def _spelled(found: re.Match[str]) -> str:
    return "\\u" + found[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).replace(" ", "\\u")
