"""The stages that refuse a call which is not valid, or comes too early."""

from typing import Any

from pydantic import ValidationError

from agentreach.core.errors import ToolError
from agentreach.core.problems import model_problem
from agentreach.core.schemas import at_field, unknown_field
from agentreach.core.user_code import UserCode
from agentreach.execution.invocation import Invocation, Proceed, StageResult
from agentreach.i18n import joined, phrase
from agentreach.store import sessions
from agentreach.toolkit.tools import Tool


async def validate(invocation: Invocation, proceed: Proceed) -> StageResult:
    tool = invocation.tool
    arguments = invocation.arguments
    _refuse(tool.arguments_schema.problems(arguments.checked) or _unexpected(tool, arguments.checked))
    if tool.arguments_model:
        arguments.values = _converted(tool, arguments.values)
    return await proceed(invocation)


async def require_prerequisites(invocation: Invocation, proceed: Proceed) -> StageResult:
    if invocation.tool.requires:
        await refuse_if_early(invocation)
    return await proceed(invocation)


async def refuse_if_early(invocation: Invocation) -> None:
    tool = invocation.tool
    missing = [name for name in tool.requires if name not in invocation.state.succeeded_tools]
    if missing := [name for name in missing if not await _succeeded_in_session(invocation, name)]:
        message = phrase("call.requires", missing=" and ".join(missing), tool=tool.name)
        raise ToolError(message, code="prerequisite_missing")


async def _succeeded_in_session(invocation: Invocation, tool: str) -> bool:
    """A direct call is a task of its own, so what came before it is in its session."""
    session = invocation.state.session_key
    db = invocation.services.store.db
    if session is None or invocation.state.started.plan is None:
        return False
    return await db.read(lambda tx: sessions.has_succeeded(tx, session, tool))


def _unexpected(tool: Tool, arguments: dict[str, Any]) -> list[str]:
    """Arguments that a loose schema lets through, but that the handler would never see."""
    signature = tool.signature
    is_open = signature.takes_any or tool.arguments_model
    if is_open and not signature.dependencies:
        return []
    known = tool.parameters.get("properties", {})
    extra = [
        name
        for name in arguments
        if name in signature.dependencies or not (is_open or name in known or name in signature.names)
    ]
    return [unknown_field(name[:100], known) for name in extra[:5]]


def _converted(tool: Tool, values: dict[str, Any]) -> dict[str, Any]:
    assert tool.arguments_model is not None
    try:
        with UserCode():
            model = tool.arguments_model.model_validate(values)
    except ValidationError as error:
        _refuse([at_field(list(it["loc"]), model_problem(it, it["msg"])) for it in error.errors()[:5]])
        raise
    except ToolError:
        raise
    except Exception as error:  # Pydantic passes on whatever else a validator raises
        _refuse([phrase("arguments.check_raised", kind=type(error).__name__, problem=error)])
        raise
    fields = tool.arguments_model.model_fields
    return {field.alias or key: getattr(model, key) for key, field in fields.items()} | (
        model.model_extra or {}
    )


def _refuse(problems: list[str]) -> None:
    if problems:
        raise ToolError(phrase("arguments.correct", problems=joined([*problems], "; ")), code="param_error")
