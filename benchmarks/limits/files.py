"""Limits on attached files, pictures, and files that are checked for credentials."""

import gzip
import io
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

from agentreach import File
from agentreach.testing import ScriptedModel
from benchmarks.limits.trial import (
    GB,
    MB,
    Refused,
    call,
    finished,
    giving,
    limit,
    new_reach,
    sparse,
    write,
)

# Without a credential to look for, no file is checked.
KEY = {"key": {"type": "file", "path": "key"}}


async def attach(*files: Any) -> Any:
    """Returns the first file as it is stored."""
    write("key", "the-key-of-the-shop-0123456789", 1)
    async with new_reach(ScriptedModel("Read."), credentials=KEY) as reach:
        task = await finished(reach, await reach.run("Read these.", files=files))
        return (await reach.result(task.id, "r1")).stored


@limit("Attached files: 20", 20, 100_000, "20")
async def attached_files(count: int) -> None:
    await attach(*((f"{number}.txt", b"A line.") for number in range(count)))


@limit("Attached files: 512 MB", 511 * MB, 100 * GB, "512 MB")
async def attached_size(size: int) -> None:
    await attach(sparse("a.bin", size))


def png(side: int) -> bytes:
    """A black square, which is never whole in memory."""

    def chunk(kind: bytes, content: bytes) -> bytes:
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    packer, line = zlib.compressobj(1), bytes(1 + 3 * side)
    pixels = b"".join(packer.compress(line) for _ in range(side)) + packer.flush()
    head = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


@limit("Picture: 120 million pixels", 10_950, 20_000, "pixels")
async def picture(side: int) -> None:
    if not (stored := await attach(("a.png", png(side)))).pictures:
        raise Refused(stored.unshown)


@limit("Pictures: 10 pages of a file at a time", 10, 2000, "first_page=11")
async def scanned_pages(count: int) -> None:
    from PIL import Image

    page = Image.new("L", (200, 280), 200)
    page.save("a.pdf", save_all=True, append_images=[page] * (count - 1))
    if len((stored := await attach("a.pdf")).pictures) < count:
        raise Refused(stored.unshown)


async def return_file(name: str) -> None:
    write("key", "the-key-of-the-shop-0123456789", 1)
    async with new_reach(tools=[giving(lambda: File(Path(name)))], credentials=KEY) as reach:
        await call(reach, "give")


@limit("Checked file: 8 GB unpacked", 7.9 * GB, 400 * GB, "8 GB")
async def unpacked(size: int) -> None:
    member = gzip.compress(bytes(64 * MB))
    Path("a.gz").write_bytes(member * (size // (64 * MB)))
    await return_file("a.gz")


@limit("Checked file: 6 nested archives", 6, 1000, "6 times")
async def archives(depth: int) -> None:
    content = b"A line."
    for _ in range(depth):
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            archive.writestr("inner", content)
        content = packed.getvalue()
    Path("a.zip").write_bytes(content)
    await return_file("a.zip")


@limit("Checked file: 256 MB in a mail", 255 * MB, GB, "256 MB")
async def checked_mail(size: int) -> None:
    head = "From: a@example.com\nTo: b@example.com\nMIME-Version: 1.0\nContent-Transfer-Encoding: base64\n\n"
    await return_file(write("a.eml", "QUJD" * 19 + "\n", size // 77, head))
