"""The base of every connector: its settings, and the tools made from them."""

import os
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, PrivateAttr, ValidationInfo

from agentreach.core.errors import ToolError
from agentreach.toolkit.tools import Tool


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return (folder / os.path.expanduser(path)).absolute()  # noqa: PTH111, which raises on "~typo"


# A relative path counts from the folder of reach.toml, which is `folder` in the validation context.
ConfigPath = Annotated[Path, AfterValidator(_beside_config)]


class Connector(BaseModel):
    """The fields are the keys of a `[connectors.NAME]` table.

    Give passwords and tokens the type `SecretStr`: their values are then scrubbed from all that is
    stored or shown.
    """

    model_config = ConfigDict(extra="forbid", validate_default=True, hide_input_in_errors=True)

    _on_change: Callable[[list[Tool]], None] | None = PrivateAttr(None)
    _fetch_credential: Callable[[str, str], Awaitable[str]] | None = PrivateAttr(None)

    @abstractmethod
    async def open(self) -> list[Tool]:
        """Make the tools. This runs at every start, so leave connecting to the first call if you can."""

    @abstractmethod
    async def check(self) -> str:
        """For `reach doctor`, after `open`: say what was found, or raise ConfigError with the fix."""

    async def close(self) -> None:
        """Release what `open` or the calls took."""

    def has_all_tools(self) -> bool:
        """False while some are missing because the outside system is down."""
        return True

    def tools_changed(self, tools: list[Tool]) -> None:
        """Call this, on the event loop, when the outside system's tools are no longer those from `open`."""
        if self._on_change:
            self._on_change(tools)

    def watch_tools(self, on_change: Callable[[list[Tool]], None]) -> None:
        self._on_change = on_change

    async def fetch_credential(self, name: str, *, refused: str = "") -> str:
        """For work outside a call, such as `check`. `refused` is a value that was turned down."""
        if self._fetch_credential is None:
            message = f'The credential "{name}" is only at hand once a Reach has opened this connector.'
            raise ToolError(message, code="credential_unavailable")
        return await self._fetch_credential(name, refused)

    def use_credentials(self, fetch: Callable[[str, str], Awaitable[str]]) -> None:
        self._fetch_credential = fetch

    def shared_folders(self) -> list[Path]:
        """Folders whose files any tool may be given by path, by whoever may use this connector's reads."""
        return []
