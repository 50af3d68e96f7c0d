"""URLs that need no login, because they carry a signature: callbacks and links to files."""

import hmac
import secrets
from functools import partial
from pathlib import Path
from urllib.parse import quote

from agentreach.core.clock import seconds_left
from agentreach.core.errors import NotFound
from agentreach.i18n import phrase
from agentreach.store.documents import Documents, Kind
from agentreach.store.store import Store
from agentreach.toolkit.context import no_links
from agentreach.toolkit.files import File

LINK_SECONDS = 24 * 3600


class SignedUrls:
    def __init__(self, store: Store, app: str, public_url: str | None, port: int = 8080) -> None:
        self._store = store
        self.public_url = public_url and public_url.rstrip("/")
        self.local_url = f"http://127.0.0.1:{port}"  # `reach serve` puts in where it really listens
        self._documents = Documents(app, Kind.SIGNING_KEY, str)
        self._key = b""

    async def load(self) -> None:
        """Call this before the rest. The app's key is made at its first use."""
        if not self._key:
            key = await self._store.db.read(lambda tx: self._documents.get(tx, "urls"))
            first = partial(self._documents.setdefault, key="urls", document=secrets.token_hex(32))
            self._key = (key or await self._store.db.write(first)).encode()

    def callback_url(self, task_id: str, call_id: str) -> str:
        token = self._signed("callback", task_id, call_id)
        return f"{self.public_url or self.local_url}/agent/callback/{token}"

    def callback_of(self, token: str) -> tuple[str, str]:
        task_id, call_id = self._verified("callback", token)
        return task_id, call_id

    def link(self, task_id: str, file: File) -> str:
        if not self.public_url:
            return no_links(file)
        path = file.path
        # The link must serve what was allowed, whatever becomes of the file.
        if path.parent.parent != self._store.files.root:
            path = self._store.results_folder(task_id) / f"link-{secrets.token_hex(8)}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.read_bytes())
            self._store.files.share(path)
        expires = str(int(self._store.clock() + LINK_SECONDS))
        token = self._signed(f"file {file.name}", path.parent.name, path.name, expires)
        return f"{self.public_url}/agent/link/{token}/{quote(file.name, safe='')}"

    async def file_of(self, token: str, name: str) -> Path:
        task_id, stored, expires = self._verified(f"file {name}", token)
        is_valid = seconds_left(int(expires), self._store.clock(), 2 * LINK_SECONDS)
        if not is_valid or not (path := await self._store.files.fetch(task_id, stored)):
            raise NotFound(phrase("link.expired"))
        return path

    def form_token(self, owner: str) -> str:
        return self._signed("form", owner).rpartition(".")[2]

    def _signed(self, purpose: str, *parts: str) -> str:
        assert self._key
        message = ".".join(parts)
        return f"{message}.{hmac.digest(self._key, f'{purpose} {message}'.encode(), 'sha256')[:20].hex()}"

    def _verified(self, purpose: str, token: str) -> list[str]:
        parts = token.split(".")[:-1]
        if not hmac.compare_digest(self._signed(purpose, *parts).encode(), token.encode()):
            raise NotFound(phrase("link.not_valid"))
        return parts
