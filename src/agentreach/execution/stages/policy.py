"""The stages that ask policy, open an approval where it wants one, and stop writes in a dry run."""

import dataclasses
import inspect
from functools import partial
from itertools import product
from typing import Any

from msgspec.structs import replace

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.errors import ConfigError, ToolError
from agentreach.core.masking import mask
from agentreach.core.outcome import Outcome, denial
from agentreach.core.principal import APPROVER
from agentreach.core.state import TaskState
from agentreach.core.views import readable
from agentreach.core.waits import Wait, open_wait
from agentreach.execution import previews, threads
from agentreach.execution.effects import as_written, effects_of
from agentreach.execution.exposure import exposure_of
from agentreach.execution.invocation import HOOK_SECONDS, AttemptResult, Invocation, Proceed, StageResult
from agentreach.grounding.check import message_in
from agentreach.grounding.record import UNVERIFIED
from agentreach.i18n import joined, phrase
from agentreach.policy.policy import READ, barred, out_of_bounds
from agentreach.policy.proposal import ProposedCall, Verdict
from agentreach.policy.rule_book import is_about
from agentreach.policy.rule_checks import check_fit
from agentreach.registry.task_tools import TaskTool
from agentreach.results import summaries
from agentreach.toolkit.table import Table

_DRY_RUN = phrase("policy.dry_run")


async def admit(invocation: Invocation, proceed: Proceed) -> StageResult:
    """First of all, so that not even a validation error tells of a tool that is closed to the caller."""
    verdict = barred(invocation.tool, invocation.state)
    return _denied(verdict) if verdict else await proceed(invocation)


async def permit(invocation: Invocation, proceed: Proceed) -> StageResult:
    verdict = await judge(invocation)
    is_rehearsal = invocation.state.started.dry_run and invocation.tool.writes
    # An intent checks that no other process has changed the tool or the rules. These calls have none.
    if (verdict.decision != "run" or is_rehearsal) and await invocation.services.registry.refresh():
        return None
    may_be_approved = verdict.decision != "deny" or verdict.rule == "approval_stale"
    if invocation.call.approval and may_be_approved and (again := await previews.ask_again(invocation)):
        return again
    if verdict.decision == "deny":
        return _denied(verdict)
    verdict = await _with_message_checked(invocation, verdict)
    if is_rehearsal:
        preview = await previews.take(invocation, unsteady=())
        shown = {"arguments": mask(invocation.arguments.shown), "preview": preview.shown}
        return _dry_run_result(shown | {"records": invocation.proposal.records, "policy": verdict.reason})
    return await proceed(invocation) if verdict.decision == "run" else await _approval(invocation, verdict)


async def dry_run(invocation: Invocation, proceed: Proceed) -> StageResult:
    """In a dry run, a write may name the result of an earlier write, which does not exist."""
    try:
        return await proceed(invocation)
    except ToolError as error:
        missing = error.code in ("unknown_handle", "file_not_found", "prerequisite_missing")
        if (
            missing
            and invocation.tool.writes
            and any(call.rehearsed for call in invocation.state.calls.values())
        ):
            return _dry_run_result(
                {"arguments": mask(readable(invocation.call.arguments)), "unchecked": str(error)}
            )
        raise


async def judge(invocation: Invocation) -> Verdict:
    proposal = invocation.proposal = _proposal(invocation)
    if refused := out_of_bounds(proposal) or await _count_records(invocation) or await _own_rules(invocation):
        return refused
    services = invocation.services
    if (invocation.state.started.host or proposal.stored_rules) and (refused := _misfit(invocation)):
        return refused
    if invocation.tool.destinations is not None:
        proposal.exposure = await exposure_of(invocation)
    if not services.policy.looks_at(proposal):
        return READ
    if isinstance(invocation.tool, TaskTool) and invocation.tool.makes_grants:
        proposal.makes_grants = await invocation.hook(invocation.tool.makes_grants)
    verdict = await services.store.db.read(lambda tx: services.policy.verdict(tx, invocation.state, proposal))
    if verdict.decision in ("confirm", "approve"):  # whichever rule asks, the person must learn of these
        why_not = partial(services.policy.grants.why_not, call=proposal, state=invocation.state)
        reasons = [verdict.reason, proposal.exposure.explanation, await services.store.db.read(why_not)]
        return replace(verdict, reason=joined(reasons))
    return verdict


def _proposal(invocation: Invocation) -> ProposedCall:
    tool = invocation.tool
    started = invocation.state.started
    arguments = invocation.arguments
    proposal = ProposedCall(
        tool=tool,
        arguments=tool.defaults | arguments.checked,
        principal=started.principal,
        origin=started.origin,
        session=started.session,
        is_notification=started.is_notification,
        task_id=invocation.state.id,
        call_id=invocation.call_id,
        stored_rules=invocation.services.registry.rules,
    )
    rules = invocation.services.policy.rule_book.about(tool)
    for name in tool.signature.tables:
        paths = (*tool.bounds, *tool.destination_paths, *(path for rule in rules for path in rule.paths))
        if any(path.startswith(f"{name}.") for path in paths) and isinstance(
            arguments.values.get(name), Table
        ):
            proposal.arguments[name] = list(arguments.values[name].raw())
    if tool.writes or tool.cache_seconds or tool.destination_paths or rules:
        proposal.effect = as_written(invocation, tool)
        proposal.binding = codec.digest([tool.contract_hash, proposal.effect])
    if tool.writes and not tool.repeats_harmlessly:
        proposal.effects = effects_of(invocation, proposal.effect)
        proposal.effect = proposal.effects[0].digest
    return proposal


def _misfit(invocation: Invocation) -> Verdict | None:
    """A rule that does not fit its tool must not pass a call.

    Start-up has not seen the tool of another framework's agent, and a stored rule may outlive an argument.
    """
    try:
        for rule in invocation.services.policy.rule_book.about(invocation.tool):
            if (rule.is_stored or invocation.state.started.host) and is_about(rule, invocation.tool):
                check_fit(rule, invocation.tool)
    except ConfigError as error:
        return Verdict("deny", "rule_failed", error.args[0])
    return None


async def _count_records(invocation: Invocation) -> Verdict | None:
    tool = invocation.tool
    if not tool.writes:
        return None
    try:
        invocation.proposal.records = max(0, int(await invocation.hook(tool.affects))) if tool.affects else 1
    except ToolError:
        raise
    except Exception as error:
        return Verdict("deny", "rule_failed", f"`affects` of {tool.name} failed: {invocation.explain(error)}")
    return None


async def _own_rules(invocation: Invocation) -> Verdict | None:
    calls = [invocation.proposal]
    variant_of = invocation.tool.variant_of
    if variant_of and (original := invocation.services.registry.get(variant_of)):
        calls.append(dataclasses.replace(invocation.proposal, tool=original))
    for rule, call in product(invocation.services.policy.settings.functions, calls):
        name = getattr(rule, "__name__", "rule")
        try:
            bound = partial(rule, call)
            answer = await threads.call(bound, inspect.iscoroutinefunction(rule), HOOK_SECONDS)
        except Exception as error:
            return Verdict(
                "deny",
                "rule_failed",
                phrase("policy.rule_failed", rule=name, error=invocation.explain(error)),
            )
        if answer is not True:
            reason = (
                invocation.services.scrubber.text(answer)
                if isinstance(answer, str)
                else phrase("policy.rule_not_true")
            )
            return Verdict(
                "deny", "rule", phrase("policy.rule_denies", rule=name, reason=codec.clip(reason, 1000))
            )
    return None


async def _approval(invocation: Invocation, verdict: Verdict) -> Wait:
    services = invocation.services
    proposal = invocation.proposal
    undoes = invocation.call.call.undoes
    preview = await previews.take(invocation)
    now = services.store.clock()
    return open_wait(
        invocation.state.id,
        kind="approval",
        rule=verdict.rule,
        reason=phrase("policy.undoes", call=undoes[1], task=undoes[0], reason=verdict.reason)
        if undoes
        else joined([verdict.reason, preview.cannot_undo]),
        requested_by=proposal.principal.id,
        settler="approver" if verdict.decision == "approve" else "requester",
        approver_role=verdict.approver_role,
        approvals=verdict.approvals,
        approved_by=invocation.call.approvers(verdict.approver_role or APPROVER),
        opened_at=now,
        deadline=now + services.policy.settings.approval_seconds,
        call_id=invocation.call_id,
        tool=invocation.tool.name,
        risk=invocation.tool.risk,
        arguments=invocation.arguments.shown,
        records=proposal.records,
        preview=preview.shown,
        before=preview.before,
        unsteady=preview.unsteady,
        batch=previews.batch_for(invocation.state, invocation.tool.name),
        binding=proposal.binding,
    )


def _dry_run_result(shown: dict[str, Any]) -> AttemptResult:
    shown = {
        key: part if summaries.fits(part, 6000) else summaries.of_json(part, 1400)
        for key, part in shown.items()
    }
    return AttemptResult(Outcome("denied", "dry_run", _DRY_RUN, source="policy", data=shown))


def _denied(verdict: Verdict) -> AttemptResult:
    return AttemptResult(denial("rule" if verdict.place else verdict.rule, verdict.reason))


async def _with_message_checked(invocation: Invocation, verdict: Verdict) -> Verdict:
    """Stricter if the model's text states what has no source: back to the model once, then to a person."""
    call = invocation.call
    tool = invocation.tool
    was_allowed = call.attempts or call.approval or (call.part_of and call.part_of.approval)
    if invocation.check_message is None or not tool.writes or was_allowed or isinstance(tool, TaskTool):
        return verdict
    # As written: what a handle brings is a result, and needs no check.
    written = readable(call.arguments)
    arguments = written if isinstance(written, dict) else invocation.arguments.checked
    if tool.message_arguments is None:  # a recipient with a display name is no prose; policy judges it
        arguments = {name: "" if name in tool.destination_paths else it for name, it in arguments.items()}
    text = message_in(tool.name, tool.description, arguments, tool.message_arguments)
    checked = await invocation.check_message(text) if text else None
    if checked is None or not checked.unverified:
        return verdict
    if not _was_returned(invocation.state, call):
        advice = phrase("message.send_again")
        raise ToolError(
            phrase("message.not_sent", feedback=checked.feedback(), advice=advice), code=UNVERIFIED
        )
    reason = phrase("message.unsupported", quoted=checked.quoted("value", "action"))
    if verdict.decision != "run":
        return replace(verdict, reason=joined([reason, verdict.reason]))
    return Verdict("approve" if invocation.state.overseer == "approver" else "confirm", UNVERIFIED, reason)


def _was_returned(state: TaskState, call: CallState) -> bool:
    """Whether the model's last turn that used this tool had a message sent back."""
    for turn in reversed(state.turns[:-1]):
        if outcomes := [it.outcome for it in turn.calls if it.tool == call.tool]:
            return any(it and it.code == UNVERIFIED for it in outcomes)
    return False
