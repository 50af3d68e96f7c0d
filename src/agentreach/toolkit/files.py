"""Files as arguments and results, and the folders that confine them."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import CoreSchema, core_schema

from agentreach.core.errors import ToolError
from agentreach.i18n import phrase
from agentreach.images import START_BYTES, image_type


@dataclass
class File:
    """A file on disk.

    As a result, a copy of it is kept under a handle, and `facts` are shown to the model with its name.
    As an argument it takes such a handle, or a path inside the configured folders.
    """

    path: Path
    name: str = ""
    facts: dict[str, Any] | None = None
    sha256: str = ""  # of the content that policy saw
    shown: bool = True  # as a result: whether a model that can see is shown it, if it is an image
    handle: str = field(default="", compare=False)  # as an argument: such as $r2, if it was given by one

    def __post_init__(self) -> None:
        self.path = Path(self.path)
        self.name = self.name or self.path.name

    def read_bytes(self) -> bytes:
        content = self.path.read_bytes()
        if self.sha256 and hashlib.sha256(content).hexdigest() != self.sha256:
            raise ToolError(phrase("files.changed_since", file=self.name), code="file_changed")
        return content

    def is_image(self) -> bool:
        return self.image_type() is not None

    def image_type(self) -> str | None:
        """Such as image/png. By its content, since a name can lie."""
        return image_type(self._start())

    def is_pdf(self) -> bool:
        return self._start().startswith(b"%PDF-")

    def _start(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(START_BYTES)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        return core_schema.is_instance_schema(cls)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, Any]:
        return {"type": "string", "description": "The handle of a file, such as $r2, or its path"}


class Folders:
    """The folders that paths must stay inside, links followed. Hidden files are out of reach."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self.roots = [Path(root).resolve() for root in roots]

    def locate(self, path: str) -> Path:
        """Where `path` is, or would be created. A relative path may start with its folder's name."""
        try:
            spellings = [root / path for root in self.roots]
            named = [root.parent / path for root in self.roots if Path(path).parts[:1] == (root.name,)]
            by_name, plain = (list(filter(self.contains, map(Path.resolve, it))) for it in (named, spellings))
            inside = by_name + plain
            existing = set(filter(Path.exists, by_name)) or set(filter(Path.exists, plain))
        except (OSError, ValueError, RuntimeError) as error:
            raise ToolError(
                phrase("files.bad_path", path=repr(path[:200]), problem=error), code="param_error"
            ) from None
        if not inside:
            allowed = ", ".join(map(str, self.roots)) or phrase("files.no_folder")
            message = phrase("files.outside", path=path, folders=allowed)
            raise ToolError(message, code="path_denied")
        if len(existing) > 1:
            choices = " or ".join(sorted(map(str, existing)))
            raise ToolError(phrase("files.in_several", path=path, choices=choices), code="param_error")
        return existing.pop() if existing else inside[0]

    def contains(self, resolved: Path) -> bool:
        # Hidden names hold keys and the store: .env, .git, .reach.
        return any(
            resolved.is_relative_to(root)
            and not any(part.startswith(".") for part in resolved.relative_to(root).parts)
            for root in self.roots
        )

    @staticmethod
    @contextmanager
    def writing(target: Path, *, replace: bool = True) -> Iterator[Path]:
        """A draft to write to. It takes the target's name once it is whole and synced, or is removed.

        Without `replace`, a target that exists by then raises FileExistsError.
        """
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            if not replace:
                target.hardlink_to(draft)
            else:
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    """Makes the names in a folder survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
