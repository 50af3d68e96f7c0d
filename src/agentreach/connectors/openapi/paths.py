"""Puts values into a path, such that it stays the path of its operation."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from urllib.parse import quote, unquote

from agentreach import ToolError
from agentreach.connectors.openapi.operations import VARIABLE, Operation


def filled_path(operation: Operation, values: Mapping[str, str], others: Sequence[Operation]) -> str:
    """With the query that some documents write into a path. The values are escaped already."""
    pieces = VARIABLE.split(operation.path.partition("#")[0])
    filled = "".join(
        values.get(piece, "") if place % 2 else quote(piece, safe="/?%:@!$&'()*+,;=")
        for place, piece in enumerate(pieces)
    )
    # Many servers and proxies decode a path, and tidy it, before they route it.
    for name, value in values.items():
        steps = {step.partition(";")[0].strip() for step in re.split(r"[/\\]", unquote(unquote(value)))}
        if steps & {".", ".."} or not unquote(value).strip("/\\ "):
            raise _refusal(f'{name} may not be empty, or have "." or ".." as a step')
    steps_taken = [step for step in re.split(r"[/\\]", unquote(filled.partition("?")[0])) if step]
    for other in others if values else ():
        if other.method == operation.method and _leads_to(steps_taken, other, operation):
            raise _refusal(f"These values would make it a call of {other}, which is another operation")
    return filled


def _leads_to(steps: list[str], other: Operation, own: Operation) -> bool:
    """Of two templates that fit, a server takes the one with more fixed text."""
    if len(other.steps) != len(steps) or _fixed_length(other) <= _fixed_length(own):
        return False
    return all(
        fnmatchcase(step.lower(), it) if "*" in it else step.lower() == it
        for step, it in zip(steps, other.steps, strict=True)
    )


def _fixed_length(operation: Operation) -> int:
    return len(operation.pattern.replace("*", ""))


def _refusal(problem: str) -> ToolError:
    return ToolError(f"{problem}. Nothing was sent; give another value.", code="param_error")
