"""The pictures that go to a model with a result. They are made once, and kept as files of the task."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentreach import extras
from agentreach.core.codec import to_text
from agentreach.core.outcome import MAX_PICTURES, Picture, Stored
from agentreach.i18n import phrase
from agentreach.isolated import process
from agentreach.isolated.common import Refusal
from agentreach.results.spool import ResultError, Spool
from agentreach.store.files import Files
from agentreach.toolkit.files import File

MAX_PAGES = 10  # of one file, at a time
MAX_SECONDS = 60  # for one file


class _Made(Struct):
    pictures: list[tuple[int, str, int, int]] = []  # page, media type, width and height
    next_page: int | None = None
    problem: str = ""


@dataclass
class PictureMaker:
    """For one request or one result, which has room for only so many. Its methods block."""

    files: Files
    task_id: str
    room: int = MAX_PICTURES

    def add_own(self, stored: Stored, *, scans: bool = False) -> Stored:
        """Of a stored file, if it is an image or, with `scans`, a PDF."""
        file = File(self.files.folder(self.task_id) / stored.file, stored.name)
        return self.add(stored, file) if file.is_image() or (scans and file.is_pdf()) else stored

    def add(self, stored: Stored, file: File, first_page: int = 1) -> Stored:
        """A file that gives no picture is no error: the model is told why."""
        pictures = list(stored.pictures)
        with TemporaryDirectory() as folder:
            made = _made(file, first_page, min(self.room, MAX_PAGES), folder)
            try:
                pictures += [self._kept(Path(folder), file.name, *it) for it in made.pictures]
            except (OSError, ResultError) as error:
                made = _Made(problem=f"it could not be stored ({error})")
        self.room -= len(made.pictures)
        unshown = f"{stored.unshown} {_what_is_left(to_text(file.name), made)}".strip()
        return replace(stored, pictures=tuple(pictures), unshown=unshown)

    def _kept(self, folder: Path, name: str, page: int, media_type: str, width: int, height: int) -> Picture:
        spool = Spool(self.files, self.task_id, "picture")
        spool.spill()
        spool.write((folder / str(page)).read_bytes())
        spool.finish()
        return Picture(spool.file_name, name, media_type, width, height, page)


def _made(file: File, first_page: int, most: int, folder: str) -> _Made:
    if not extras.is_installed("images"):
        return _Made(problem=extras.advice("images", phrase("extra.for_pictures")))
    arguments = str(file.path), str(max(first_page, 1)), str(most), folder
    try:
        return msgspec.convert(process.run("pictures.make", *arguments, seconds=MAX_SECONDS), _Made)
    except (Refusal, process.Crashed, OSError):  # TimeoutError is an OSError
        return _Made(problem="it is damaged, or takes too much time or memory")


def _what_is_left(name: str, made: _Made) -> str:
    if made.problem:
        return f"{name} cannot be shown as a picture: {made.problem}"
    if made.next_page is None:
        return ""
    if made.next_page == 0:
        return f"{name} is not shown, as only {MAX_PICTURES} pictures are at a time. read_file shows it."
    return (
        f"{name} has more pictures: read_file with first_page={made.next_page} shows them. "
        f"First write down what you need of these, since only {MAX_PICTURES} stay in view."
    )
