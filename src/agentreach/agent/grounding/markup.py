"""Hides the parts of an answer that state nothing. Every character keeps its place."""

import re

_FENCE = re.compile(r"```([\w+-]*)(.*?)(?:```|\Z)", re.S)
_INLINE = re.compile(r"`[^`\n]+`")
_SYNTAX = re.compile(r"\w\(|\w ?[=<>]|;\n| --?[a-z]|\b(?:SELECT|LIMIT|WHERE)\b|\* \*")
_DATA = ("json", "jsonl", "csv", "tsv", "yaml", "text", "txt", "plaintext", "markdown", "md")


def blank(found: re.Match[str]) -> str:
    return "\0" * len(found[0])


def without_code(text: str) -> str:
    """Blank out program code. Data in a code block is still something the answer states."""
    if "`" not in text:
        return text
    text = _FENCE.sub(lambda block: blank(block) if _is_code(block[1], block[2]) else block[0], text)
    return _INLINE.sub(lambda span: blank(span) if _is_code("", span[0]) else span[0], text)


def _is_code(language: str, body: str) -> bool:
    if language:
        return language.lower() not in _DATA
    return "://" not in body[:10] and _SYNTAX.search(body) is not None
