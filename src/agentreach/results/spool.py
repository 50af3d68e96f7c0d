"""The bytes of one result on their way to the store: in memory while small, else in a synced file."""

import hashlib
import os
import secrets
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from agentreach.i18n import phrase
from agentreach.store.database import StoreError
from agentreach.store.files import Files
from agentreach.toolkit.files import sync_folder

ROW_BYTES = 64 * 1024
MAX_BYTES = 4 * 1024**3


class ResultError(Exception):
    """The handler gave a result that cannot be kept."""


class Spool:
    def __init__(self, files: Files, task_id: str, call_id: str) -> None:
        self._files = files
        self._task_id = task_id
        self._call_id = call_id
        self._hash = hashlib.sha256()
        self._file: BinaryIO | None = None
        self.size_bytes = 0
        self.body = b""
        self.file_name = ""

    @cached_property
    def _folder(self) -> Path:
        return self._files.folder(self._task_id)

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def write(self, chunk: bytes) -> None:
        self.size_bytes += len(chunk)
        if self.size_bytes > MAX_BYTES:
            raise ResultError(phrase("result.too_large"))
        self._hash.update(chunk)
        if self._file or self.size_bytes > ROW_BYTES:
            self.spill().write(chunk)
        else:
            self.body += chunk

    def spill(self) -> BinaryIO:
        if self._file is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            # An attempt that timed out may still be writing a file for the same call.
            self.file_name = f"{self._call_id}-{secrets.token_hex(4)}"
            self._file = (self._folder / self.file_name).open("xb")
            self._file.write(self.body)
            self.body = b""
        return self._file

    def finish(self) -> None:
        if self._file:
            with self._file:
                self._file.flush()
                os.fsync(self._file.fileno())
            sync_folder(self._folder)
            sync_folder(self._folder.parent)
            try:
                self._files.share(self._folder / self.file_name)
            except StoreError as error:
                raise ResultError(phrase("result.not_stored", error=error)) from error

    def discard(self) -> None:
        if self._file:
            (self._folder / self.file_name).unlink(missing_ok=True)
            self._file.close()
