"""Files. They come in encrypted over HTTP, and go out in chunks over the long connection."""

import base64
import hashlib
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import unquote

import aiohttp
from msgspec.structs import replace
from yarl import URL

from agentreach.chat.transport import MB, Attachment, Upload, limited_writer
from agentreach.chat.wecom.connection import Connection, Json
from agentreach.chat.zipping import zipped
from agentreach.core.errors import ToolError
from agentreach.i18n import phrase

_CHUNK_BYTES = 512 * 1024
_MIN_FILE_BYTES = 5
_MAX_IMAGE_BYTES = 10 * MB
_PADDING_BITS = 256  # twice the block of AES


async def download(
    session: aiohttp.ClientSession, attachment: Attachment, target: Path, max_bytes: int
) -> str:
    """Returns the file's name."""
    key, url = attachment.source.split(" ", 1)
    async with session.get(URL(url, encoded=True)) as response:
        if response.status != 200:
            is_passing = response.status >= 500 or response.status == 429
            raise ToolError(phrase("chat.file_gone"), retryable=is_passing)
        given = response.content_disposition and response.content_disposition.filename
        name = unquote(given or attachment.name)
        chunks = response.content.iter_any()
        with limited_writer(replace(attachment, name=name), target, max_bytes) as write:
            try:
                async for chunk in _decrypted(chunks, key) if key else chunks:
                    write(chunk)
            except ValueError:
                raise ToolError(phrase("chat.file_gone")) from None
    return name


async def upload(connection: Connection, file: Upload) -> Json:
    """Returns the message that shows it."""
    if len(file.content) < _MIN_FILE_BYTES:
        file = zipped(file)
    content = file.content
    kind = "image" if file.is_image and len(content) <= _MAX_IMAGE_BYTES else "file"
    starts = range(0, len(content), _CHUNK_BYTES)
    outline = {
        "type": kind,
        "filename": file.name,
        "total_size": len(content),
        "total_chunks": len(starts),
        "md5": hashlib.md5(content, usedforsecurity=False).hexdigest(),
    }
    begun = {"upload_id": (await connection.request("aibot_upload_media_init", outline))["upload_id"]}
    for index, start in enumerate(starts):  # from 0, as the Node SDK sends them, though its types say 1
        data = base64.b64encode(content[start : start + _CHUNK_BYTES]).decode()
        chunk = begun | {"chunk_index": index, "base64_data": data}
        await connection.request("aibot_upload_media_chunk", chunk)
    finished = await connection.request("aibot_upload_media_finish", begun)
    return {"msgtype": kind, kind: {"media_id": finished["media_id"]}}


async def _decrypted(chunks: AsyncIterator[bytes], encoded_key: str) -> AsyncIterator[bytes]:
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.padding import PKCS7

    key = base64.b64decode(encoded_key + "==")  # it may come without its padding
    decryptor = Cipher(algorithms.AES(key), modes.CBC(key[:16])).decryptor()
    unpadder = PKCS7(_PADDING_BITS).unpadder()
    async for chunk in chunks:
        yield unpadder.update(decryptor.update(chunk))
    yield unpadder.update(decryptor.finalize()) + unpadder.finalize()
