"""What a listed tool means for us: its description, risk and version."""

import hashlib
from typing import Any

import jsonschema_rs
import mcp_types as types
import msgspec

from agentreach.connectors.common import MB, excerpt

_TIMEOUT_SECONDS = 60  # a call may have to start the server first
_MAX_DESCRIPTION_CHARACTERS = 10_000
_MEANING = {"title", "description", "input_schema", "output_schema", "annotations"}


def version_of(tool: types.Tool) -> str:
    """Grants and approvals are bound to the version, so they lapse when the server rewords the tool."""
    meaning = tool.model_dump(mode="json", by_alias=True, exclude_none=True, include=_MEANING)
    return hashlib.sha256(msgspec.json.encode(meaning, order="sorted")).hexdigest()[:16]


def flaw_of(tool: types.Tool) -> str | None:
    """Why it cannot be offered."""
    if not tool.name.strip():
        return "it has no name"
    if tool.input_schema.get("type", "object") != "object":
        return "its arguments are not an object"
    if len(msgspec.json.encode(tool.input_schema)) > MB:
        return "its schema is over 1 MB"
    try:
        jsonschema_rs.validator_for(tool.input_schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return f"its schema is not valid: {excerpt(str(error).splitlines()[0], 200)}"
    return None


def contract_of(tool: types.Tool, server: str, trusted: bool) -> dict[str, Any]:
    """Fields of a Tool. A hint that is absent, or not to be believed, takes the protocol's worst case."""
    hints = (tool.annotations if trusted else None) or types.ToolAnnotations()
    return {
        "description": excerpt(tool.description or tool.title or tool.name, _MAX_DESCRIPTION_CHARACTERS),
        "parameters": {"type": "object", "properties": {}} | tool.input_schema,
        "returns": _outline(tool.output_schema),
        "purpose": f"Run {tool.name} on {server}.",
        "version": version_of(tool),
        "risk": "L0" if hints.read_only_hint else "L1" if hints.destructive_hint is False else "L2",
        "idempotent": bool(hints.idempotent_hint),
        "confirm_repeats": False if hints.idempotent_hint else None,
        "outside_text": hints.open_world_hint is not False,
        "destinations": "local" if hints.open_world_hint is False else None,
        "timeout": _TIMEOUT_SECONDS,
    }


def _outline(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The server's schema is not ours to enforce, since rows and files are taken out of its wrapping."""
    fields = (schema or {}).get("properties")
    return {"description": excerpt(f"Holds {', '.join(fields)}.", 500)} if isinstance(fields, dict) else None
