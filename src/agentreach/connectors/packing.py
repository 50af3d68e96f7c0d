"""Files that a remote peer sends, as one result."""

import mimetypes
import re
import zipfile
from pathlib import Path
from typing import Any

from agentreach import File
from agentreach.connectors.common import excerpt

_SHOWN_CHARACTERS = 800  # of the text beside a file; even in Chinese, that fits among its facts


def file_name(path: str, mime_type: str | None) -> str:
    name = re.sub(r'[\x00-\x1f<>:"|?*]', "_", re.split(r"[/\\]", path)[-1]).strip(". ")[-100:] or "resource"
    return name if "." in name else name + (mimetypes.guess_extension(mime_type or "") or "")


def packed(files: list[tuple[str, bytes]], text: str, path: Path) -> File:
    """A result has one handle, so several files, or a file and a long text, make an archive."""
    facts: dict[str, Any] = {"text": excerpt(text, _SHOWN_CHARACTERS)} if text else {}
    if len(text) > _SHOWN_CHARACTERS:
        files = [*files, ("text.txt", text.encode())]
    if len(files) == 1:
        path.write_bytes(files[0][1])
        return File(path, files[0][0], facts)
    with zipfile.ZipFile(path, "w") as archive:
        for number, (name, content) in enumerate(files, 1):
            archive.writestr(f"{number}-{name}", content)
        return File(path, "result.zip", facts | {"files": archive.namelist()})
