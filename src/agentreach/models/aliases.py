"""ASCII stand-ins for the parameter names that a provider refuses, such as Chinese ones.

Only the provider sees them. The journal, policy and the tool have the real names.
"""

import re
import zlib
from collections.abc import Mapping
from urllib.parse import unquote

from agentreach.core.codec import decode, to_text
from agentreach.models.schemas import Schema, described, everywhere

_FIT = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_STRING = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?')
_FIELD_IN_REFERENCE = re.compile(r"(?<=/properties/)[^/]+")


def with_aliases(schema: Schema) -> tuple[Schema, dict[str, str]]:
    """The schema with fit names only, and the alias of each name that was replaced."""
    aliases: dict[str, str] = {}

    def alias(name: str) -> str:
        if _FIT.fullmatch(name):
            return name
        # The checksum keeps it the same in every process, and apart from any real name or key of the data.
        readable = "_".join(re.findall("[a-zA-Z0-9]+", name))[:50] or "field"
        return aliases.setdefault(name, f"{readable}_{zlib.crc32(name.encode()):08x}")

    def field(name: str, own: Schema) -> Schema:
        return own if alias(name) == name else described(own, f"It stands for {to_text(name)}.")

    def rename(node: Schema) -> Schema:
        if "properties" in node:
            node["properties"] = {alias(name): field(name, own) for name, own in node["properties"].items()}
        if "required" in node:
            node["required"] = list(map(alias, node["required"]))
        if "$ref" in node:
            node["$ref"] = _FIELD_IN_REFERENCE.sub(lambda step: alias(unquote(step[0])), node["$ref"])
        return node

    return everywhere(rename, schema), aliases


def renamed(arguments: str, names: Mapping[str, str]) -> str:
    """The JSON text with these keys replaced. It is not decoded, so each number keeps its digits."""

    def rename(string: re.Match[str]) -> str:
        if string[2] and (name := names.get(decode(string[1]))):
            return to_text(name) + string[2]
        return string[0]

    return _STRING.sub(rename, arguments)
