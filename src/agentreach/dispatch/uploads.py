"""The files that come with a request. Each is stored, as a result is, before its task is."""

import io
import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from agentreach.core.errors import ReachError, TooLarge
from agentreach.core.masking import Scrubber
from agentreach.core.outcome import Stored
from agentreach.i18n import phrase
from agentreach.results.capture import ON_DEFAULTS, Capture
from agentreach.results.pictures import PictureMaker
from agentreach.results.spool import ResultError, Spool
from agentreach.store.files import Files
from agentreach.text.printable import printable
from agentreach.toolkit.files import File

MAX_FILES = 20
MAX_UPLOAD_BYTES = 512 * 1024**2  # of all the files of one request
MAX_FILE_NAME_BYTES = 200  # a tool may save the file under its name, and file systems take 255

# A path, a `File`, or a name with the content: bytes, or a binary file that is open and can seek.
Upload = str | os.PathLike[str] | File | tuple[str, bytes | IO[bytes]]


def check_upload_limits(count: int, size_bytes: int) -> None:
    if count > MAX_FILES:
        raise TooLarge(phrase("upload.too_many", limit=MAX_FILES))
    if size_bytes > MAX_UPLOAD_BYTES:
        raise TooLarge(phrase("upload.too_large", limit=MAX_UPLOAD_BYTES >> 20))


def store_uploads(
    uploads: Sequence[Upload], files: Files, task_id: str, scrubber: Scrubber
) -> tuple[Stored, ...]:
    """All of them or none, and nothing is read until all are known to be within the limits. This blocks."""
    if not isinstance(uploads, list | tuple):
        raise ReachError(phrase("upload.not_files"))
    check_upload_limits(len(uploads), 0)
    with ExitStack() as stack:
        sources = [_opened(upload, stack) for upload in uploads]
        check_upload_limits(len(sources), sum(source.seek(0, os.SEEK_END) for _, source in sources))
        try:
            stored = [
                _stored(name, source, Spool(files, task_id, f"f{number}"), scrubber)
                for number, (name, source) in enumerate(sources, 1)
            ]
            pictures = PictureMaker(files, task_id)
            return tuple(pictures.add_own(file, scans=True) for file in stored)
        except BaseException:
            files.discard(task_id)
            raise


def _opened(upload: Any, stack: ExitStack) -> tuple[str, IO[bytes]]:
    match upload:
        case (str(name), bytes() | bytearray() | memoryview() as content):
            return name, io.BytesIO(content)
        case (str(name), stream) if _is_binary_file(stream):
            return name, stream
        case str() | os.PathLike():
            return _opened(File(Path(os.path.expanduser(upload))), stack)  # noqa: PTH111 (it never raises)
        case File(path, name):
            try:
                if not path.is_file():  # a pipe or a device may never end
                    raise ReachError(phrase("upload.no_file", path=printable(str(path))))
                return name, stack.enter_context(path.open("rb"))
            except OSError as error:
                raise _not_taken(name, error.strerror) from None
    raise ReachError(phrase("upload.not_files"))


def _is_binary_file(stream: Any) -> bool:
    try:
        return bool(stream.seekable() and stream.read(0) == b"")
    except (AttributeError, OSError, ValueError):
        return False


def _stored(name: str, source: IO[bytes], spool: Spool, scrubber: Scrubber) -> Stored:
    source.seek(0)
    try:
        return Capture(ON_DEFAULTS, scrubber, spool, threading.Event()).take_upload(plain_name(name), source)
    except ResultError as error:
        raise _not_taken(scrubber.text(name), error) from None


def _not_taken(name: str, error: object) -> ReachError:
    return ReachError(phrase("upload.not_taken", name=plain_name(name), error=error))


def plain_name(given: str) -> str:
    """One short line with no folders in it. A long name keeps its end, which tells the type."""
    name = printable(" ".join(given.replace("\\", "/").rpartition("/")[2].split())).replace("\\", "_")
    if len(encoded := name.encode()) > MAX_FILE_NAME_BYTES:
        start = encoded[: MAX_FILE_NAME_BYTES - 43].decode(errors="ignore")
        return f"{start}…{encoded[-40:].decode(errors='ignore')}"
    return name if name.strip(".") else "file"
