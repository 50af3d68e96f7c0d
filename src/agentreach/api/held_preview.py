"""The latest large preview, held for a while so that paging through its rows does not take it again."""

import asyncio

from agentreach.dispatch.looks import Data, Look
from agentreach.toolkit.table import Table

HELD_SECONDS = 120
HELD_FROM_ROWS = 2000  # a smaller preview is quick to take


class HeldPreview:
    """Only one, since it may take a hundred megabytes."""

    def __init__(self) -> None:
        self._wait_id = ""
        self._data: dict[str, Data] = {}
        self._expiry: asyncio.TimerHandle | None = None

    def get(self, wait_id: str, name: str | None) -> Data | None:
        return self._data.get(name or "") if wait_id == self._wait_id else None

    def offer(self, wait_id: str, look: Look) -> None:
        """A newer look at the held wait always replaces the older, so that the pages agree with the card."""
        data = {name: look.data[name] for name in look.previewed}
        if any(isinstance(it, Table) and len(it) >= HELD_FROM_ROWS for it in data.values()):
            self._drop()
            self._wait_id = wait_id
            self._data = data
            self._expiry = asyncio.get_running_loop().call_later(HELD_SECONDS, self._drop)
        elif wait_id == self._wait_id:
            self._drop()

    def _drop(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._data = {}
