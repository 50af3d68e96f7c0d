"""The encoding of a text file, which is the caller's word or else chardet's."""

from agentreach import ToolError
from agentreach.connectors.charsets import detected


def encoding_of(content: bytes, given: str | None = None) -> str:
    if not given:
        return detected(content)
    try:
        "a".encode(given)
    except (LookupError, ValueError):
        message = f'encoding: there is no "{given[:40]}". Give a codec, such as "gb18030" or "cp1251".'
        raise ToolError(message, code="param_error") from None
    return given


def remark_on(encoding: str) -> str:
    return f"Decoded as {encoding}. If the text is garbled, pass encoding."
