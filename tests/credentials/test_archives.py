"""A known secret is taken out of archives and Office files, which still open afterwards."""

import gzip
import io
import zipfile

import docx
import openpyxl
import pytest

from agentreach.core.masking import Scrubber
from agentreach.credentials import archives

SECRET = "sk-Zq8vXw3kLmTn5rYb7cHd"
LINE = f"token={SECRET}\n".encode()


def scrubbed(content):
    scrubber = Scrubber()
    scrubber.learn(SECRET)
    return b"".join(archives.scrubbed_chunks(io.BytesIO(content), scrubber))


def zipped(parts, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return content.getvalue()


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def saved(document):
    document.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
def test_an_archive_loses_the_secret_and_nothing_else(method):
    inner = {"logs/": b"", "logs/app.log.gz": gzip.compress(LINE), "in.zip": zipped({"a": LINE}, method)}
    parts = unzipped(
        scrubbed(zipped({"报表.csv": "华东", ".env": LINE, f"{SECRET}.txt": b"x", **inner}, method))
    )
    assert list(parts) == ["报表.csv", ".env", "[redacted].txt", *inner]
    assert parts["报表.csv"].decode() == "华东"
    lines = {parts[".env"], gzip.decompress(parts["logs/app.log.gz"]), unzipped(parts["in.zip"])["a"]}
    assert lines == {b"token=[redacted]\n"}


def test_a_workbook_and_a_word_file_still_open_even_where_runs_split_the_secret():
    book = openpyxl.Workbook()
    book.active.append(["key", SECRET, 7])
    sheet = openpyxl.load_workbook(io.BytesIO(scrubbed(saved(book)))).active
    assert list(sheet.values) == [("key", "[redacted]", 7)]
    document = docx.Document()
    for runs in (["密钥 ", SECRET[:9], SECRET[9:], " 勿传"], ["其余", "不变"]):
        paragraph = document.add_paragraph()
        for run in runs:
            paragraph.add_run(run)
    first, second = docx.Document(io.BytesIO(scrubbed(saved(document)))).paragraphs
    assert (first.text, [run.text for run in second.runs]) == ("密钥 [redacted] 勿传", ["其余", "不变"])


def test_a_secret_across_two_chunks_is_found(monkeypatch):
    monkeypatch.setattr(archives, "_CHUNK_BYTES", 16)
    assert unzipped(scrubbed(zipped({"a": LINE}))) == {"a": b"token=[redacted]\n"}


@pytest.mark.parametrize(
    "content",
    [zipped({"a": b"x" * 99}), zipped({"a": b"x" * 99})[:40], gzip.compress(b"x")[:12], b""],
    ids=len,
)
def test_a_file_with_no_secret_stays_the_same_even_if_damaged(content):
    assert scrubbed(content) == content


def test_an_archive_that_cannot_be_made_clean_is_refused(monkeypatch):
    damaged = zipped({"a": b"intact", "b": gzip.compress(LINE)}, zipfile.ZIP_STORED).replace(
        b"intact", b"broken"
    )
    with pytest.raises(OSError, match="holds a credential"):
        scrubbed(damaged)
    nested = LINE
    for _ in range(archives.MOST_DEPTH + 1):
        nested = gzip.compress(nested)
    with pytest.raises(OSError, match="too deep"):
        scrubbed(nested)
    monkeypatch.setattr(archives, "MOST_UNPACKED_BYTES", 1000)
    for large in (zipped({"a": bytes(2000)}), gzip.compress(bytes(2000))):
        with pytest.raises(OSError, match="too much"):
            scrubbed(large)
