"""The tools, and calling one with no model."""

from fastapi import Request

from agentreach.core.outcome import refusal
from agentreach.core.views import open_waits, outcome_json, plan_outcome, wait_json
from agentreach.policy.proposal import Verdict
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
    service = service_of(request)
    runtime = service.reach.runtime
    accepted = await runtime.intake.call(body.tool, body.args, who, body.options(request))
    state = await runtime.trees.advance(accepted.task_id)
    outcome = plan_outcome(state)
    if state.ended and not outcome:
        outcome = refusal(state.ended.code, state.ended.message)
    if outcome and not state.waits:  # at shutdown, a write ends and leaves the end of its task for later
        return Json({"task_id": state.id} | outcome_json(outcome))
    waits = [wait_json(wait) for wait in open_waits(await runtime.store.with_descendants(state))]
    return Json(shapes.CallOpen(state.id, state.status, waits, outcome and outcome_json(outcome)), 202)


@router.post("/agent/explain", responses=ok(Verdict, "The decision, and the rule that gives it."))
async def explain_call(body: DirectCall, request: Request, who: Runner) -> Json:
    """What policy would say to this call of yours. The tool does not run, and nothing is recorded."""
    service = service_of(request)
    return Json(
        await service.reach.explain(body.tool, body.args, **body.options(request) | {"principal": who})
    )


@router.get("/agent/tools", responses=ok(shapes.Page[shapes.ToolContract], "By name."))
async def list_tools(reach: TheReach, who: Reader, cursor: Cursor = None, limit: Limit = 100) -> Json:
    """The tools that your roles allow."""
    await reach.runtime.registry.refresh()
    return page_by_name(reach.tools(principal=who), cursor, limit, _contract)


def _contract(tool: Tool) -> shapes.ToolContract:
    return shapes.ToolContract(*(getattr(tool, field) for field in shapes.ToolContract.__struct_fields__))
