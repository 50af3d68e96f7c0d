"""From a model's name or settings to its adapter. An adapter is imported only when it is named."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from agentreach.core.errors import ConfigError, did_you_mean
from agentreach.models.base import Model
from agentreach.models.profiles import PROFILES
from agentreach.models.settings import ModelSettings

if TYPE_CHECKING:
    from agentreach.credentials.vault import Vault

_ADAPTERS = {"chat": "ChatModel", "responses": "ResponsesModel", "messages": "MessagesModel"}
_PREFIXES = [*PROFILES, "local"]


class LoadedModel(Model, Protocol):
    secrets: list[str]  # values that must stay out of results and logs
    context_tokens: int | None  # the window, where the settings or the profile tell it

    async def check(self) -> str:
        """Ask the model one small thing and say how it went. Raises `ModelError`."""


def load_model(settings: ModelSettings | str, vault: "Vault | None" = None) -> LoadedModel:
    """Nothing is sent or downloaded until the model is first asked."""
    settings = ModelSettings.model_validate(settings)
    model = _load_one(settings, vault)
    if settings.fallback is None:
        return model
    from agentreach.models.fallback import FallbackModel

    return FallbackModel(model, load_model(settings.fallback, vault))


def model_from_environment() -> str | None:
    """The model that the environment names: `REACH_MODEL`, or a pair such as `OPENAI_MODEL` and its key."""
    if name := _variable("REACH_MODEL"):
        return name
    for profile in PROFILES.values():
        name = _variable(f"{profile.name.upper()}_MODEL")
        signs = (*profile.key_variables, *profile.token_variables, profile.url_variable)
        if name and any(map(_variable, signs)):
            return f"{profile.name}:{name.removeprefix(f'{profile.name}:')}"
    return None


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _load_one(settings: ModelSettings, vault: "Vault | None") -> LoadedModel:
    prefix, name = _split(settings.name)
    if prefix == "local":
        from agentreach.models.local import LocalModel

        return LocalModel(settings, name)
    from agentreach.models.endpoint import find_endpoint

    endpoint = find_endpoint(settings, PROFILES[prefix], name, vault)
    adapter = getattr(import_module(f"agentreach.models.{endpoint.api}"), _ADAPTERS[endpoint.api])
    model: LoadedModel = adapter(settings, endpoint)
    if settings.api != "text":
        return model
    from agentreach.models.text import TextProtocol

    return TextProtocol(model)


def _split(full_name: str) -> tuple[str, str]:
    prefix, colon, name = (part.strip() for part in full_name.partition(":"))
    known = prefix.lower() in _PREFIXES
    if not known and not colon:
        raise ConfigError(
            f'The model "{full_name}" does not name its provider. Write it like "openai:{prefix or "NAME"}", '
            f"with one of: {', '.join(_PREFIXES)}."
        )
    if not known:
        raise ConfigError(
            f'There is no model provider "{prefix}". {did_you_mean(prefix, _PREFIXES, len(_PREFIXES))} '
            'For any other compatible server, write "openai:NAME" and set OPENAI_BASE_URL.'
        )
    if not name and prefix.lower() != "local":
        raise ConfigError(f'The model "{full_name}" has no name. Write it like "{prefix}:NAME".')
    return prefix.lower(), name
