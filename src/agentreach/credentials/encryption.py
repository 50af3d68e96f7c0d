"""Encrypting tokens for the store. The key comes from the environment, so no copy of a store holds it."""

import base64
import hashlib
import os
from typing import TYPE_CHECKING

from agentreach import extras
from agentreach.core import codec
from agentreach.core.errors import ToolError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_VARIABLE = "REACH_VAULT_KEY"
_SHORTEST_KEY = 32
_NONCE_BYTES = 12


def given_key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


class Seal:
    """AES-256-GCM. What is sealed for one place does not open in another."""

    def __init__(self, *place: str) -> None:
        self._cipher = _cipher()
        self._place = codec.encode(place)

    def close(self, plain: bytes) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return base64.b64encode(nonce + self._cipher.encrypt(nonce, plain, self._place)).decode()

    def open(self, sealed: str) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            content = base64.b64decode(sealed)
            return self._cipher.decrypt(content[:_NONCE_BYTES], content[_NONCE_BYTES:], self._place)
        except (InvalidTag, ValueError):
            raise ToolError(
                f"The stored token does not open with this {KEY_VARIABLE}. "
                "Set the key that it was stored with, or give a new token."
            ) from None


def _cipher() -> "AESGCM":
    if not extras.is_installed("vault"):
        raise ToolError(extras.advice("vault", "Encrypting stored tokens"))
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    if len(key := given_key()) < _SHORTEST_KEY:
        raise ToolError(
            f"Stored tokens need a key of {_SHORTEST_KEY} or more random characters in {KEY_VARIABLE}. "
            "`openssl rand -base64 32` makes one. Keep it apart from the store and its backups."
        )
    return AESGCM(hashlib.sha256(os.fsencode(key)).digest())
