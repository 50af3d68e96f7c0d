"""The rows of a text file: CSV and its kin, or JSON."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from agentreach import ToolError
from agentreach.connectors.export.csv import unescaped
from agentreach.connectors.files.documents import MAX_DOCUMENT_BYTES, Remark
from agentreach.connectors.files.layout import COMMENT, Row
from agentreach.i18n import phrase

_SEPARATORS = "\t;,|"  # in a tie the comma loses, since it also occurs in numbers and names
_NO_SEPARATOR = "\x1f"
_SEPARATOR_LINE = re.compile(r'"?sep=([,;:|\t])"?(?=[\r\n])')
_CODE_FENCE = re.compile(r"\A\s*```\w*(?=[\r\n])|(?<=[\r\n])```\s*\Z")
_WEB_PAGE = re.compile(r"\s*<(!doctype|html|table|meta|\?xml)\b", re.IGNORECASE)
_BACKTICKED = re.compile(r"\n`[^`\n]*,`[^`\n]*,`")  # WeChat Pay puts one before every value
_JSON = re.compile(r'\s*(\[\s*[\[{]|\{\s*")')

csv.field_size_limit(MAX_DOCUMENT_BYTES)  # by default, a cell over 128 KB would make its file invalid


def json_rows(text: str) -> list[dict[str, Any]] | None:
    """Of an array of objects, or of an object on each line. None if the text is not JSON."""
    if not _JSON.match(text):
        return None
    with suppress(msgspec.DecodeError, RecursionError):
        if text.lstrip().startswith("["):
            return msgspec.json.decode(text, type=list[dict[str, Any]])
        rows = msgspec.json.Decoder(dict[str, Any]).decode_lines(text)
        if len(rows) == text.strip().count("\n") + 1 > 1:
            return rows
    raise ToolError(phrase("table.json_without_rows"), code="not_table")


def separated(text: str, header_lines: Sequence[int] | None) -> tuple[str, str]:
    """The text with its line numbers unchanged, and the separator that splits most lines alike."""
    if _WEB_PAGE.match(text):
        raise ToolError(phrase("table.markup"), code="not_table")
    if text.lstrip().startswith("```"):
        text = _CODE_FENCE.sub("", text)
    if declared := _SEPARATOR_LINE.match(text):
        return text[declared.end() :], declared[1]
    lines = io.StringIO(text[:100_000], newline="").readlines()
    header = "".join(line for number, line in enumerate(lines, 1) if number in (header_lines or ()))
    if header.strip() and set(header).isdisjoint(_SEPARATORS):
        return text, _NO_SEPARATOR
    sample = [line for line in lines if not COMMENT.match(line)] or lines

    def lines_alike(separator: str) -> int:
        rows = csv.reader(sample, delimiter=separator, skipinitialspace=True)
        # A tab beside a comma is padding, with which exports keep Excel from rounding an id.
        padded = re.compile(r"^,|,$" if separator == "\t" else "(?!)")
        widths = Counter(len(row) for row in islice(rows, 200) if not any(map(padded.search, row)))
        return max((lines for width, lines in widths.items() if width > 1), default=0)

    best = max(_SEPARATORS, key=lines_alike)
    return text, best if lines_alike(best) else ","


def csv_rows(text: str, separator: str, remark: Remark) -> Iterator[Row]:
    is_quoted = separator != "\t" or _has_valid_quotes(text)
    if not is_quoted:
        remark(phrase("table.stray_quotes"))
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
    )
    line = 1
    clean: Callable[[str], str] = _field if "\0" in text or '="' in text or "'" in text else str.strip
    if _BACKTICKED.search(text, 0, 100_000):
        clean = _without_backtick
    try:
        for fields in reader:
            yield Row(line, list(map(clean, fields)))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ToolError(
            phrase("table.bad_csv", line=line, problem=error),
            code="bad_file",
        ) from None


def _has_valid_quotes(text: str) -> bool:
    """Excel quotes the values of a tab-separated file, and databases do not."""
    if '"' in text:
        try:
            for _ in csv.reader(io.StringIO(text, newline=""), delimiter="\t", strict=True):
                pass
        except csv.Error:
            return False
    return True


def _without_backtick(text: str) -> str:
    return text.strip().removeprefix("`")


def _field(text: str) -> str:
    text = text.strip().strip("\0")
    if text.startswith('="') and text.endswith('"'):  # ="007" keeps Excel's zeros
        return text[2:-1]
    return unescaped(text) if text.startswith("'") else text
