"""The stage that fetches a tool's credential, and notices when the upstream keeps refusing it."""

from msgspec.structs import replace

from agentreach.execution.invocation import AttemptResult, Invocation, Proceed, StageResult
from agentreach.i18n import phrase


class CredentialStage:
    def __init__(self) -> None:
        self._refused: set[tuple[str, str]] = set()  # tools and identities whose last call was refused

    async def __call__(self, invocation: Invocation, proceed: Proceed) -> StageResult:
        tool = invocation.tool
        principal = invocation.state.started.principal
        invocation.services.vault.learn_rotated()
        await invocation.authenticate()
        credential = invocation.credential
        identity = credential.identity if credential else ""
        # Asked before the attempt: calls that meet a revoked token together are not repeats of each other.
        was_refused = (tool.name, identity) in self._refused
        step = await proceed(invocation)
        if not isinstance(step, AttemptResult):
            return step
        if step.outcome.code not in ("unauthorized", "forbidden"):
            self._refused.discard((tool.name, identity))
            return step
        if tool.credential:
            invocation.services.vault.refused(tool.credential, principal, credential)
        if not was_refused:
            self._refused.add((tool.name, identity))
            stale_token = tool.credential is not None and step.outcome.code == "unauthorized"
            return AttemptResult(replace(step.outcome, retryable=stale_token))
        identity = identity or phrase("call.own_account")
        message = phrase(
            "call.identity_refused", tool=tool.name, identity=identity, error=step.outcome.message
        )
        return AttemptResult(
            replace(step.outcome, code="identity_mismatch", message=message, retryable=False)
        )
