"""Errors that callers and tools meet. Each message names the cause and the next move."""

from collections.abc import Iterable
from difflib import get_close_matches

from agentreach.core.clock import seconds_to_wait
from agentreach.i18n import joined, phrase


class ReachError(Exception):
    """A request that cannot be carried out as given."""


class ConfigError(ReachError):
    """A setting or a tool definition is wrong."""


class NotFound(ReachError):
    """No such task, wait, tool or handle, or none that this principal may see."""


class NotAllowed(ReachError):
    """The principal lacks the right."""


class Conflict(ReachError):
    """The request does not fit the present state of a task or a wait."""


class AlreadySettled(Conflict):
    """The wait was settled before, or has expired."""


class KeyReused(Conflict):
    """An idempotency key came again with a different request."""


class TooLarge(ReachError):
    """The request is past a limit of size or count. Nothing was stored."""


class Busy(ReachError):
    """The queue is full. Nothing was stored."""


class ToolError(Exception):
    """Raised by a handler to say that it failed and that nothing happened."""

    def __init__(
        self,
        message: str,
        *,
        code: str = "tool_error",
        retryable: bool = False,
        retry_after_seconds: float | str | None = None,
    ) -> None:
        super().__init__(message)
        # These often come straight from a response, as a status number or a header's text.
        self.code = str(code)
        self.retryable = bool(retryable)
        if isinstance(retry_after_seconds, str):
            retry_after_seconds = seconds_to_wait(retry_after_seconds)
        self.retry_after_seconds = None if retry_after_seconds is None else float(retry_after_seconds)


class UnknownOutcome(Exception):
    """Raised by a write to say why it cannot tell whether it happened."""


def did_you_mean(name: str, known: Iterable[str], listed: int = 10) -> str:
    """A sentence offering the names nearest to a mistyped one, or else the first few."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if near := get_close_matches(name[:128].casefold(), by_folded, n=3, cutoff=0.6):
        names = joined((f'"{by_folded[match]}"' for match in near), phrase("hint.or"))
        return phrase("hint.did_you_mean", names=names)
    if not by_folded:
        return phrase("hint.none")
    more = ", …" if len(by_folded) > listed else "."
    return phrase("hint.choose", names=", ".join(list(by_folded.values())[:listed]) + more)
