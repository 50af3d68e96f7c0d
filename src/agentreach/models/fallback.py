"""A second model that answers when the first cannot."""

import time
from contextlib import suppress

from agentreach.core.messages import Reply
from agentreach.i18n import phrase
from agentreach.models.base import Model, ModelError, ModelRequest
from agentreach.models.prices import sellers_of
from agentreach.models.probe import probe


class FallbackModel:
    """Each turn goes to `first`, unless it has asked for a wait, so a task returns to it once it is back."""

    def __init__(self, first: Model, second: Model) -> None:
        self.name = first.name
        self._models = (first, second)
        self.secrets: list[str] = [value for model in self._models for value in getattr(model, "secrets", ())]
        self.context_tokens: int | None = getattr(first, "context_tokens", None)
        self.vision = any(getattr(model, "vision", False) for model in self._models)
        self.sellers = {**sellers_of(second), **sellers_of(first)}
        self._first_rests_until = 0.0

    async def reply(self, request: ModelRequest) -> Reply:
        first, second = self._models
        if time.monotonic() < self._first_rests_until:
            with suppress(ModelError):  # then the first is worth a try after all
                return await second.reply(request)
        try:
            return await first.reply(request)
        except ModelError as error:
            if error.code == "overflow":  # the remedy is a shorter conversation
                raise
            cause = error
        self._first_rests_until = time.monotonic() + cause.retry_after_seconds
        if request.on_text:
            request.on_text(None)
        try:
            return await second.reply(request)
        except ModelError as error:
            raise _both_failed(cause, error) from None

    async def check(self) -> str:
        first, second = [
            await model.check() if hasattr(model, "check") else await probe(model) for model in self._models
        ]
        return f"{first}; its fallback {second}"

    async def close(self) -> None:
        for model in self._models:
            await model.close()


def _both_failed(first: ModelError, second: ModelError) -> ModelError:
    """The task waits if either model may come back, and for as long as the sooner one asks."""
    passing = [error for error in (first, second) if error.code == "unavailable"]
    return ModelError(
        phrase("model.fallback_failed", first=first, second=second),
        "unavailable" if passing and second.code != "overflow" else second.code,
        retry_after_seconds=min((error.retry_after_seconds for error in passing), default=0),
        outage_seconds=(passing or [first])[0].outage_seconds,
        is_fixable=first.is_fixable or second.is_fixable,
    )
