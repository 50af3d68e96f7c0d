"""The tools, and calling one with no model."""

from fastapi import Request

from agentreach import api
from agentreach.api.types import Verdict
from agentreach.core.outcome import refusal
from agentreach.core.views import open_waits, outcome_json, plan_outcome, wait_json
from agentreach.server import shapes
from agentreach.server.bodies import TAKES_KEY, Cursor, DirectCall, Limit
from agentreach.server.dependencies import Reader, Runner, TheReach, json_router, service_of
from agentreach.server.paging import page_by_name
from agentreach.server.responses import Json
from agentreach.server.shapes import answer, ok
from agentreach.toolkit.tools import Tool

router = json_router("Calls")


@router.post(
    "/execute_tool",
    openapi_extra=TAKES_KEY,
    responses={
        200: answer(shapes.CallEnded, "The call has ended. `status` says how."),
        202: answer(
            shapes.CallOpen, "The call waits, or goes on after a restart. Its task will have the outcome."
        ),
    },
)
async def execute_tool(body: DirectCall, request: Request, who: Runner) -> Json:
    """Call one tool through the pipeline, as a task of one call."""
    reach = service_of(request).reach
    accepted = await api.tasks.accept_call(
        reach, body.tool, body.args, body.options(request, who), awaited=True
    )
    tree = await api.tasks.advance(reach, accepted)
    state = tree.root
    outcome = plan_outcome(state)
    if state.ended and not outcome:
        outcome = refusal(state.ended.code, state.ended.message)
    if outcome and not state.waits:  # at shutdown, a write ends and leaves the end of its task for later
        return Json({"task_id": state.id} | outcome_json(outcome))
    waits = [wait_json(wait) for wait in open_waits(tree)]
    return Json(shapes.CallOpen(state.id, state.status, waits, outcome and outcome_json(outcome)), 202)


@router.post("/agent/explain", responses=ok(Verdict, "The decision, and the rule that gives it."))
async def explain_call(body: DirectCall, request: Request, reach: TheReach, who: Runner) -> Json:
    """What policy would say to this call of yours. The tool does not run, and nothing is recorded."""
    return Json(await reach.explain(body.tool, body.args, **body.options(request, who)))


@router.get("/agent/tools", responses=ok(shapes.Page[shapes.ToolContract], "By name."))
async def list_tools(reach: TheReach, who: Reader, cursor: Cursor = None, limit: Limit = 100) -> Json:
    """The tools that your roles allow."""
    return page_by_name((await api.tools.current(reach)).usable(who), cursor, limit, _contract)


def _contract(tool: Tool) -> shapes.ToolContract:
    return shapes.ToolContract(*(getattr(tool, field) for field in shapes.ToolContract.__struct_fields__))
