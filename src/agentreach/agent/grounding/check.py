"""The answer check. Most answers hold nothing to check, so the patterns load only when one does."""

from collections.abc import Sequence

from agentreach.agent.grounding.verdict import Action, Evidence, Source, Unverified, Verdict
from agentreach.agent.grounding.vocabulary import screen

__all__ = ["Action", "Evidence", "Source", "Unverified", "Verdict", "check_answer"]


def check_answer(text: str, evidence: Sequence[Evidence], actions: Sequence[Action]) -> Verdict:
    """Match the answer's figures and ids to the evidence, and its claimed actions to the writes."""
    may_state, may_claim = screen(text)
    sources: list[Source] = []
    unsupported: list[Unverified] = []
    claims: list[Unverified] = []
    if may_state:
        from agentreach.agent.grounding.support import trace

        sources, unsupported = trace(text, evidence)
    if may_claim:
        from agentreach.agent.grounding.actions import false_claims

        claims = false_claims(text, evidence, actions)
    unverified = tuple(sorted(unsupported + claims, key=lambda item: item.start))
    unmade = bool(claims) and not any(action.succeeded for action in actions)
    return Verdict(text, tuple(sources), unverified, unmade)
