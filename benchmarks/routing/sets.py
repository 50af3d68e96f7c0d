"""A set is a folder with tools.jsonl (name, description, parameters) and dev.jsonl (query, tools)."""

from pathlib import Path
from typing import Any

from agentreach import Tool
from agentreach.core.codec import decode_lines

SETS = ["toole", "toole-multi", "bfcl-live", "seal", "acebench-zh"]


def read_tools(folder: Path) -> list[Tool]:
    return [Tool(handler=dict, **row) for row in decode_lines((folder / "tools.jsonl").read_bytes())]


def read_requests(folder: Path, name: str = "dev.jsonl") -> list[dict[str, Any]]:
    return decode_lines((folder / name).read_bytes())
