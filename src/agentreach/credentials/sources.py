"""Where a credential comes from."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from agentreach.core.errors import ConfigError
from agentreach.core.principal import Principal

Source = Callable[[Principal], str | Awaitable[str]]


def source_from(given: Any, where: str, folder: Path) -> Source:
    if not callable(given):
        raise ConfigError(f"{where}: give a function of the principal.")
    source: Source = given
    return source
