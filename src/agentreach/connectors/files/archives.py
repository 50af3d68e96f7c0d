"""Files as one zip archive."""

import threading
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePath

from agentreach import File, ToolError
from agentreach.connectors.common import MB, disk_error
from agentreach.connectors.files.documents import check_running, opened

MAX_ARCHIVED_BYTES = 4000 * MB


def write_archive(target: Path, files: Sequence[File], stopped: threading.Event) -> list[str]:
    """Returns the names inside. A file that is still growing goes in as long as it was at the start."""
    if sum(file.path.stat().st_size for file in files) > MAX_ARCHIVED_BYTES:
        message = f"The files are over {MAX_ARCHIVED_BYTES // MB:,} MB together. Make several archives."
        raise ToolError(message, code="too_large")
    names = _names(files)
    try:
        with zipfile.ZipFile(target, "w") as archive:
            for file, name in zip(files, names, strict=True):
                entry = zipfile.ZipInfo.from_file(file.path, name, strict_timestamps=False)
                entry.compress_type, left = zipfile.ZIP_DEFLATED, entry.file_size
                with opened(file) as source, archive.open(entry, "w") as packed:
                    while chunk := source.read(min(left, MB)):
                        check_running(stopped)
                        left -= packed.write(chunk)
    except OSError as error:
        raise disk_error("The archive", error) from None
    return names


def _names(files: Sequence[File]) -> list[str]:
    """Each file's own name. Those that share one get their folder's name too, or else a number."""
    names = [PurePath(file.name.replace("\\", "/")).name for file in files]
    folders = [file.path.parent.name if file.name == file.path.name else "" for file in files]
    for prefixes in (folders, [str(number) for number in range(1, len(files) + 1)]):
        names = [
            f"{prefix}/{name}" if prefix and names.count(name) > 1 else name
            for prefix, name in zip(prefixes, names, strict=True)
        ]
    return names
