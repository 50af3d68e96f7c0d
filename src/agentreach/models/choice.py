"""The model that a task asks for. Only its name is stored, and each process finds the rest in its config."""

from collections.abc import Mapping
from typing import Any

from agentreach.core.errors import ConfigError, ReachError, did_you_mean
from agentreach.i18n import phrase
from agentreach.models.settings import ModelSettings

_CONNECTION = ("api", "base_url", "api_key", "credential", "headers", "region", "project", "profile")


def name_of(model: Any, listed: Mapping[str, Any]) -> str:
    if isinstance(model, str):
        return model
    if name := next((name for name, it in listed.items() if it is model), None):
        return name
    raise ReachError(phrase("request.model_not_named"))


def model_named(name: str, listed: Mapping[str, Any], usual: ModelSettings | None) -> Any:
    """A model or its settings. Another model of the app's provider is reached as the app's own is."""
    if name in listed:
        return listed[name]
    provider, colon, _ = name.partition(":")
    if not colon:
        raise ConfigError(unlisted_model(name, listed))
    if usual is None or usual.name.partition(":")[0].strip().lower() != provider.strip().lower():
        return ModelSettings(name=name)
    if name == usual.name:
        return usual
    return ModelSettings(name=name, **{key: getattr(usual, key) for key in _CONNECTION})


def unlisted_model(name: str, listed: Mapping[str, Any]) -> str:
    return phrase(
        "request.model_unlisted", name=name[:100], hint=did_you_mean(name, listed) if listed else ""
    )
