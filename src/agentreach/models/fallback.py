"""A second model that answers when the first cannot."""

from agentreach.core.messages import Reply
from agentreach.models.base import Model, ModelError, ModelRequest
from agentreach.models.probe import probe


class FallbackModel:
    """Each turn goes to `first`, so a task returns to it as soon as it is back."""

    def __init__(self, first: Model, second: Model) -> None:
        self.name = first.name
        self._models = (first, second)
        self.secrets: list[str] = [value for model in self._models for value in getattr(model, "secrets", ())]
        self.context_tokens: int | None = getattr(first, "context_tokens", None)

    async def reply(self, request: ModelRequest) -> Reply:
        first, second = self._models
        try:
            return await first.reply(request)
        except ModelError as error:
            if error.code == "overflow":  # the remedy is a shorter conversation
                raise
            cause = error
        if request.on_text:
            request.on_text(None)
        try:
            return await second.reply(request)
        except ModelError as error:
            raise ModelError(f"{cause} The fallback failed too. {error}", error.code) from None

    async def check(self) -> str:
        first, second = [
            await model.check() if hasattr(model, "check") else await probe(model) for model in self._models
        ]
        return f"{first}; its fallback {second}"

    async def close(self) -> None:
        for model in self._models:
            await model.close()
