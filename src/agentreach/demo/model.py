"""Choosing the demo's model."""

from collections.abc import Callable

from agentreach import extras
from agentreach.core.errors import ConfigError
from agentreach.models import local
from agentreach.models.load import load_model, model_from_environment


def choose_model(named: str | None, note: Callable[[str], None]) -> str:
    name = named or model_from_environment() or "local:"
    if name == "local:" and not extras.is_installed("local"):
        raise ConfigError(
            'There is no model. Set REACH_MODEL, such as "openai:NAME", and its key; or run scripts/demo, '
            "which installs a local one; or try `reach demo --scripted`."
        )
    if name == "local:":
        from agentreach.models.weights import stored_weights

        if not stored_weights(local.DEFAULT_MODEL):
            note(local.DOWNLOAD_NOTICE)
    return name if name == "local:" else load_model(name).name
