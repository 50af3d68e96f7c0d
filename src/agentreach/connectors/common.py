"""Small things that several connectors need."""

import dataclasses
import mimetypes
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, SecretStr

from agentreach import ConfigError, File, Folders, Tool, ToolError
from agentreach.i18n import phrase
from agentreach.net.excerpts import excerpt as excerpt
from agentreach.secret_names import is_secret_name

MB = 1024 * 1024
MAX_STEM_BYTES = 200

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]

_UNFIT_IN_NAME = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]+')
_WITH_SCHEME = re.compile(r"(bearer|basic) +\S+", re.IGNORECASE)
_SHOWN_CHARACTERS = 800  # of the text beside a file; even in Chinese, that fits among its facts


def with_notes(tool: Tool, *notes: str) -> Tool:
    """Adds to a docstring's description what only the settings know."""
    return dataclasses.replace(tool, description="\n".join(filter(None, [tool.description, *notes])))


def widened(tool: Tool, required: Sequence[str] = (), /, **earlier: dict[str, Any] | None) -> Tool:
    """Keeps the grants and waiting approvals of a tool that takes more than it did in a release.

    `earlier` has the schema that each changed parameter had, or None for a parameter that was added.
    `required` lists the parameters that it required, if some of them have since become optional.
    """
    properties = {
        name: it for name, it in (tool.parameters["properties"] | earlier).items() if it is not None
    }
    changed = {"properties": properties} | ({"required": list(required)} if required else {})
    return dataclasses.replace(tool, hashed_parameters=tool.parameters | changed)


def credential_header(name: str, credential: str | None) -> dict[str, str]:
    """In Authorization, a credential with no scheme is a bearer token."""
    if not credential:
        return {}
    is_bare = name.lower() == "authorization" and " " not in credential
    return {name.lower(): f"Bearer {credential}" if is_bare else credential}


def secret_headers(headers: Mapping[str, str]) -> dict[str, SecretStr]:
    """Those named as one. Any other value, such as a tenant's name, occurs in ordinary data."""
    return {
        name: SecretStr(value.strip())
        for name, value in headers.items()
        if is_secret_name(name) or _WITH_SCHEME.fullmatch(value.strip())
    }


@contextmanager
def as_config_error() -> Iterator[None]:
    """For `check`: what would fail a call is a fault of the set-up."""
    try:
        yield
    except ToolError as error:
        raise ConfigError(str(error)) from None


def disk_error(name: str, error: OSError) -> ToolError:
    message = phrase("files.not_written", file=name, problem=error.strerror or error)
    return ToolError(message, code="disk_error")


@contextmanager
def saving(target: Path, *, replace: bool) -> Iterator[Path]:
    """`Folders.writing`, with a ToolError for each failure that left the target as it was."""
    whole = None
    try:
        with Folders.writing(target, replace=replace) as draft:
            yield draft
            whole = draft.stat()
    except OSError as error:
        if whole and target.exists():
            if os.path.samestat(whole, target.stat()):
                raise  # in place, but perhaps not durable
            if isinstance(error, FileExistsError):
                raise ToolError(phrase("files.exists", file=target.name), code="file_exists") from None
        raise disk_error(target.name, error) from None


def file_name(wanted: str, suffix: str) -> str:
    """For a file that we make: a name that every system takes, and that is neither hidden nor a path."""
    stem = re.sub(r"\.(xlsx?|csv|zip|png)\Z", "", wanted.strip(), flags=re.IGNORECASE)
    stem = _UNFIT_IN_NAME.sub("_", stem).strip("._ ")
    return (stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore") or "export") + suffix


def received_name(path: str, mime_type: str | None) -> str:
    """For a file that a server sent: the last part of its path, with an extension."""
    name = _UNFIT_IN_NAME.sub("_", re.split(r"[/\\]", path)[-1]).strip(". ")[-100:] or "resource"
    return name if "." in name else name + (mimetypes.guess_extension(mime_type or "") or "")


def has_chinese(text: str) -> bool:
    return re.search("[一-鿿]", text) is not None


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
