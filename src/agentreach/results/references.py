"""The syntax of a reference: `$r1`, `$REF_TO_PREV`, or either with a path, as in `$r2.items[0].id`."""

import re
from typing import Any, NamedTuple

from agentreach.core.codec import clip
from agentreach.core.errors import ToolError

PREVIOUS = "$REF_TO_PREV"

_REFERENCE = re.compile(r"(\$(?:r[1-9]\d{0,8}|REF_TO_PREV))((?:\[|\.[^\s.]).{0,500})?")
_MENTION = re.compile(r"\$(?:r\d+|REF_TO_PREV)")
_QUOTED_OR_NAME = re.compile(r"""("(?:\\.|[^"\\])*"|'[^']*'|`[^`]*`)|\w+""")


class Reference(NamedTuple):
    handle: str
    path: str = ""

    def __str__(self) -> str:
        return self.handle + self.path


def parse(text: str) -> Reference | None:
    """A string is a reference only if that is all it is."""
    match = _REFERENCE.fullmatch(text)
    return Reference(match[1], match[2] or "") if match else None


def escape(value: Any) -> Any:
    return (
        "$" + value
        if isinstance(value, str) and value.startswith("$") and parse("$" + value.lstrip("$"))
        else value
    )


def unescape(text: str) -> str:
    """`$$r1` stands for the text `$r1`."""
    return text[1:] if text.startswith("$$") and parse("$" + text.lstrip("$")) else text


def mentioned(text: str) -> list[str]:
    return _MENTION.findall(text)


def follow(reference: Reference, value: Any) -> Any:
    """The part of a value that the path, in JMESPath, leads to."""
    if not reference.path:
        return value
    import jmespath

    # JMESPath wants quotes around a name such as 订单.
    path = _QUOTED_OR_NAME.sub(lambda m: m[0] if m[1] or m[0].isascii() else f'"{m[0]}"', reference.path)
    try:
        found = jmespath.search(path.removeprefix("."), value)
    except (ValueError, TypeError, RecursionError) as error:
        problem = f"is not a path ({clip(str(error).splitlines()[0], 120)}). Write one like $r1.items[0].id"
        raise ToolError(f"{reference} {problem}", code="param_error") from None
    if found is None:
        raise ToolError(
            f"{reference} leads to nothing. {reference.handle} {_shape(value)}.", code="param_error"
        )
    return found


def _shape(value: Any) -> str:
    if isinstance(value, dict):
        return f"has the fields {clip(', '.join(value), 300)}"
    if isinstance(value, list):
        return f"is a list of {len(value)}" + (f", whose first item {_shape(value[0])}" if value else "")
    return "is a single value"
