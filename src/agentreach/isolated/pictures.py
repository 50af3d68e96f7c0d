"""Images and scanned pages, made fit for a model."""

import io
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps, UnidentifiedImageError

from agentreach.isolated.common import MAX_SCAN_CHARACTERS

MAX_SIDE = 1568  # providers scale a larger picture down themselves
MIN_SIDE = 32  # and some refuse a smaller one
MAX_PICTURE_BYTES = 700_000  # twenty of them, in base64, fit in a request of 20 MB
MAX_PIXELS = 120_000_000

_FORMATS = ["JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "HEIF"]
_LONG = 3  # an image of this many widths would be unreadable at MAX_SIDE, so it is cut into pages
_OVERLAP = 0.05  # so that a line that one page cuts is whole on the next

Pages = Iterator[tuple[int, Callable[[], Image.Image]]]  # each drawn only if wanted; a lone one has number 0


def scanned_pages(path: Path, first: int) -> Pages:
    from pypdfium2 import PdfDocument
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    def draw(page: Any) -> Image.Image:
        drawn: Image.Image = page.render(scale=MAX_SIDE / max(page.get_size())).to_pil()
        return drawn

    document = PdfDocument(path)
    for number in range(first, len(document) + 1):
        page = document[number - 1]
        text = page.get_textpage().get_text_range().strip()
        # With no text at all, the letters may be drawn as curves.
        drawings = page.get_objects([FPDF_PAGEOBJ_IMAGE] if text else None)
        if len(text) <= MAX_SCAN_CHARACTERS and next(drawings, None) is not None:
            yield number, partial(draw, page)


def image_pages(path: Path, first: int) -> Pages:
    from pi_heif import register_heif_opener  # type: ignore[import-untyped]

    register_heif_opener()
    Image.MAX_IMAGE_PIXELS = None  # checked below, once a JPEG is set to decode at a smaller size
    image = Image.open(path, formats=_FORMATS)
    image.draft("RGB", (MAX_SIDE, MAX_SIDE))
    if image.format == "TIFF" and (count := getattr(image, "n_frames", 1)) > 1:  # a fax, or a scan
        return ((number, partial(_upright, image, number - 1)) for number in range(first, count + 1))
    whole = _upright(image, image.tell())
    width, height = whole.size
    if height <= max(MAX_SIDE, width * _LONG):
        return iter([(0, lambda: whole)])
    length = max(MAX_SIDE, width)
    tops = range(0, height - int(length * _OVERLAP), int(length * (1 - _OVERLAP)))
    parts = (partial(whole.crop, (0, top, width, min(top + length, height))) for top in tops)
    return islice(enumerate(parts, 1), first - 1, None)


def _upright(image: Image.Image, frame: int) -> Image.Image:
    image.seek(frame)
    if math.prod(image.size) > MAX_PIXELS:
        raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _fitted(image: Image.Image) -> Image.Image:
    """On white, since dark text on a clear background would come out black on black."""
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
    sheet = Image.new("RGB", (max(image.width, MIN_SIDE), max(image.height, MIN_SIDE)), "white")
    sheet.paste(image, mask=image if image.mode == "RGBA" else None)  # which leaves the EXIF data behind
    return sheet


def _encoded(image: Image.Image) -> tuple[str, bytes]:
    """A drawing or a screen has few colours, and stays exact."""
    lossless: list[tuple[str, dict[str, int]]] = [("png", {})] if image.getcolors(4096) else []
    for kind, options in [*lossless, *(("jpeg", {"quality": it}) for it in (85, 60, 30, 10))]:
        image.save(content := io.BytesIO(), kind, **options)
        if content.tell() <= MAX_PICTURE_BYTES:
            break
    return f"image/{kind}", content.getvalue()


def made(path: Path, first: int, most: int, folder: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        pages = (scanned_pages if file.read(5) == b"%PDF-" else image_pages)(path, first)
    pictures = []
    for number, draw in islice(pages, most):
        image = _fitted(draw())
        media_type, content = _encoded(image)
        (folder / str(number)).write_bytes(content)
        pictures.append((number, media_type, *image.size))
    return {"pictures": pictures, "next_page": next((number for number, _ in pages), None)}


def make(path: str, first: str, most: str, folder: str) -> dict[str, Any]:
    """Writes the pictures into the folder, and tells of them."""
    try:
        return made(Path(path), int(first), int(most), Path(folder))
    except UnidentifiedImageError:
        return {"problem": "it is damaged"}
    except Exception as error:
        return {"problem": str(error)[:200].rstrip(".") or type(error).__name__}
