"""An embedding model behind an OpenAI-compatible endpoint."""

import asyncio
from collections.abc import Sequence
from itertools import chain

import aiohttp
import msgspec
import numpy as np
from numpy.typing import NDArray
from pydantic import SecretStr

from agentreach.core.codec import digest
from agentreach.net.sessions import open_session

MAX_CHARACTERS = 500  # within the 512 tokens that many models take, in any script
BATCH = 10  # the lowest limit among the common providers
TIMEOUT = aiohttp.ClientTimeout(sock_connect=3, sock_read=15, total=60)


class _Embedding(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Reply(msgspec.Struct):
    data: list[_Embedding]


class EndpointModel:
    def __init__(self, name: str, base_url: str, api_key: SecretStr | None) -> None:
        self._name = name
        self._url = base_url.rstrip("/") + "/embeddings"
        self._api_key = api_key
        self.identity = digest([self._url, name])

    async def encode(self, texts: Sequence[str], budget: int | None = None) -> list[NDArray[np.float32]]:
        async with open_session(TIMEOUT, limit=4) as session:
            if self._api_key:
                session.headers["Authorization"] = f"Bearer {self._api_key.get_secret_value().strip()}"
            batches = [self._post(session, texts[at : at + BATCH]) for at in range(0, len(texts), BATCH)]
            return list(chain.from_iterable(await asyncio.gather(*batches)))

    async def _post(self, session: aiohttp.ClientSession, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        body = {
            "model": self._name,
            "input": [text[:MAX_CHARACTERS] for text in texts],
            "encoding_format": "float",
        }
        async with session.post(self._url, json=body, allow_redirects=False) as response:
            if response.status != 200:  # the body stays out of the message: it may quote the key or the text
                raise ConnectionError(f"the endpoint answered HTTP {response.status}")
            data = msgspec.json.decode(await response.read(), type=_Reply).data
        if len(data) != len(texts) or not all(each.embedding for each in data):
            raise ValueError("the endpoint did not give one embedding for each text")
        return [np.array([each.embedding], np.float32) for each in sorted(data, key=lambda each: each.index)]
