"""The syntax of a reference: `$r1`, `$REF_TO_PREV`, or either with a path, as in `$r2.items[0].id`."""

import math
import re
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from agentreach.core.codec import check_nesting, clip, decode, encode
from agentreach.core.errors import ToolError
from agentreach.i18n import joined, phrase

PREVIOUS = "$REF_TO_PREV"
MAX_COPIES = 100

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
    is_like_one = isinstance(value, str) and value.startswith("$") and parse("$" + value.lstrip("$"))
    return "$" + value if is_like_one else value


def unescape(text: str) -> str:
    """`$$r1` stands for the text `$r1`."""
    return text[1:] if text.startswith("$$") and parse("$" + text.lstrip("$")) else text


def mentioned(text: str) -> list[str]:
    return _MENTION.findall(text)


def follow(reference: Reference, value: Any) -> Any:
    """The part of a value, or of a stored table, that the path, in JMESPath, leads to."""
    if not reference.path:
        return value
    import jmespath

    from agentreach.results import table_paths

    value = structured(value)
    # JMESPath wants quotes around a name such as 订单.
    path = _QUOTED_OR_NAME.sub(lambda m: m[0] if m[1] or m[0].isascii() else f'"{m[0]}"', reference.path)
    try:
        compiled = jmespath.compile(path.removeprefix("."))
        if _copies(compiled.parsed) > MAX_COPIES:
            raise ValueError(f"it could copy a value over {MAX_COPIES} times")
        is_table = isinstance(value, table_paths.StoredRows)
        found = table_paths.search(compiled.parsed, value) if is_table else compiled.search(value)
        encode(found)  # a path can also give what is no JSON, such as `&name`
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        reason = clip(str(error).partition("\n")[0], 120).encode(errors="replace").decode()
        message = phrase("reference.not_a_path", reference=reference, problem=reason)
        raise ToolError(message, code="param_error") from None
    if found is None:
        raise ToolError(
            phrase("reference.nothing", reference=reference, handle=reference.handle, shape=_shape(value)),
            code="param_error",
        )
    return found


def structured(value: Any) -> Any:
    """Many tools return an object or a list as JSON text, which a model cannot tell from the value itself."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return decode(check_nesting(value.encode()))
    return value


def _copies(node: Any) -> float:
    """By how much a part of a path can multiply its input. Each `[@, @]` in a row would double it."""
    if not isinstance(node, dict):  # a bound of a slice
        return 1
    inner = [_copies(child) for child in node["children"]]
    if node["type"] in ("multi_select_list", "multi_select_dict"):
        return sum(inner)
    function = node["value"] if node["type"] == "function_expression" else None
    if function == "join" and inner and node["children"][0]["type"] != "literal":
        return math.inf  # a separator from the data is repeated for each item
    return math.prod(inner) * (4 if function in ("to_string", "join") else 1)


def _shape(value: Any) -> str:
    if isinstance(value, dict):
        return phrase("reference.has_fields", fields=clip(", ".join(value), 300))
    if isinstance(value, str) or not hasattr(value, "__len__"):
        return phrase("reference.single")
    first = joined(phrase("reference.first_item", shape=_shape(item)) for item in islice(value, 1))
    return phrase("reference.list", length=len(value), first=first)
