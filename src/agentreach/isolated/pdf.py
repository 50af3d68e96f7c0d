"""The text of a PDF."""

from collections.abc import Iterator

from pypdfium2 import PdfDocument

from agentreach.isolated.common import Line, Refusal, bounded


def lines(path: str) -> list[Line]:
    return bounded(_lines(path))


def _lines(path: str) -> Iterator[Line]:
    pages = (page.get_textpage().get_text_range() for page in PdfDocument(path))
    has_text = False
    for number, text in enumerate(pages, 1):
        has_text = has_text or bool(text.strip())
        # PDFium marks a hyphen at a line's end with U+FFFE.
        for line in text.replace("\ufffe", "-").strip().splitlines() or ["(no text on this page)"]:
            yield number, line
    if not has_text:
        raise Refusal(
            "not_text",
            "holds no text, as in a scan. Run it through OCR first.",
            "中没有文字，可能是扫描件。请先做 OCR。",
        )
