"""The encoding of a text file, which is the caller's word or else chardet's."""

import re

from agentreach import ToolError

# chardet judges by the first bytes that it is given, and in those, English would outvote a few names.
_MIDDLE_OF_ASCII = re.compile(rb"(?<=[\t-\r -~]{8})[\t-\r -~]+(?=[\t-\r -~]{8})")
_LIKE_ASCII = ("utf-7", "hz")  # a token or a formula in plain text could pass for these


def encoding_of(content: bytes, given: str | None = None) -> str:
    """The name of a Python codec. Content that is not text gets UTF-8, which will fail to decode it."""
    if given:
        try:
            "a".encode(given)
        except (LookupError, ValueError):
            message = f'encoding: there is no "{given[:40]}". Give a codec, such as "gb18030" or "cp1251".'
            raise ToolError(message, code="param_error") from None
        return given
    from chardet import detect

    sample = _MIDDLE_OF_ASCII.sub(b"", content)
    found = detect(sample, exclude_encodings=_LIKE_ASCII, prefer_superset=True, compat_names=False)
    return found["encoding"] or "utf-8"


def remark_on(encoding: str) -> str:
    return f"Decoded as {encoding}. If the text is garbled, pass encoding."
