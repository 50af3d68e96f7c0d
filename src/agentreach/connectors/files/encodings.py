"""The encoding of a text file, which is the caller's word or else chardet's."""

from agentreach import ToolError
from agentreach.connectors.charsets import detected
from agentreach.i18n import phrase


def encoding_of(content: bytes, given: str | None = None) -> str:
    if not given:
        return detected(content)
    try:
        "a".encode(given)
    except (LookupError, ValueError):
        message = phrase("files.no_encoding", given=given[:40])
        raise ToolError(message, code="param_error") from None
    return given


def remark_on(encoding: str) -> str:
    return phrase("files.decoded_as", encoding=encoding)
