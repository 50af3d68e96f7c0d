"""What every function of the application layer takes first."""

from pathlib import Path

from agentreach.api.held_preview import HeldPreview
from agentreach.config import Settings
from agentreach.core.errors import ReachError
from agentreach.core.masking import Scrubber
from agentreach.core.principal import Principal, identify
from agentreach.credentials.vault import Vault
from agentreach.runtime import Runtime
from agentreach.store.store import Clock

Who = Principal | str


class App:
    """An app's settings and, while it is open, its parts. `Reach` opens and closes it."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.settings = settings
        self.clock = clock
        self.config_file: Path | None = None  # that the settings were read from
        self.held_preview = HeldPreview()
        self._runtime: Runtime | None = None

    @property
    def is_open(self) -> bool:
        return self._runtime is not None

    @property
    def runtime(self) -> Runtime:
        """The parts, for the application layer alone. They may change in any release."""
        if self._runtime is None:
            raise ReachError("Reach is not open. Use `async with Reach(...) as reach:`, or `run_sync`.")
        return self._runtime

    @property
    def scrubber(self) -> Scrubber:
        """Takes the credentials that the app has seen out of text."""
        return self.runtime.scrubber

    @property
    def vault(self) -> Vault:
        """The app's credentials, with the tokens stored for each principal."""
        return self.runtime.vault

    def principal(self, who: Who) -> Principal:
        """A name gets the roles and attributes that `[principals]` gives it."""
        return identify(who, self.settings.named_principals)
