"""The type of an image, by its first bytes, since a name can lie."""

import re

START_BYTES = 16

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/bmp": rb"BM....\0{4}",
    "image/tiff": rb"II\*\0|MM\0\*",
    "image/heif": rb"....ftyp(?:hei|mif1)",
    "image/avif": rb"....ftypavif",
}


def image_type(content: bytes) -> str | None:
    """Its media type. SVG is not among them, as it may hold scripts and fetch from the web."""
    return next((name for name, form in _SIGNATURES.items() if re.match(form, content, re.DOTALL)), None)
