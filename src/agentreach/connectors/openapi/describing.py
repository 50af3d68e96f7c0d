"""What a model reads about an operation."""

from agentreach.connectors.common import excerpt
from agentreach.connectors.openapi.document import as_text, is_set
from agentreach.connectors.openapi.operations import Operation

_SUMMARY_CHARACTERS = 200
_DESCRIPTION_CHARACTERS = 600

_READING = "Use it to read (查询), not to change anything."
_CHANGING = "Use it to make this change (修改、更新), not to look things up."
_USES = {
    "GET": _READING,
    "HEAD": "Use it to see if something exists (是否存在), not for its content.",
    "POST": "Use it when asked for this action (提交、创建), not for another.",
    "PUT": _CHANGING,
    "PATCH": _CHANGING,
    "DELETE": "Use it to remove this (删除), never unasked.",
}


def description_of(operation: Operation, api: str, notes: str) -> str:
    summary, details = (as_text(operation.given.get(key)) for key in ("summary", "description"))
    lines = [
        "Deprecated." if is_set(operation.given.get("deprecated")) else "",
        "" if details.startswith(summary.rstrip(".。")) else excerpt(summary, _SUMMARY_CHARACTERS),
        excerpt(details, _DESCRIPTION_CHARACTERS),
        f"{excerpt(str(operation), 300)} in {api}. {_USES.get(operation.method, _READING)}",
        notes,
    ]
    return "\n".join(filter(None, lines))
