"""A text file loses a known secret. Any other file is kept byte for byte, or withheld."""

import base64
import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile
import zlib
from email.message import EmailMessage

import docx
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.core.masking import Scrubber
from agentreach.credentials import archives, files
from agentreach.credentials.files import FileScrubbing, Withheld
from tests.connectors import office

SECRET = "sk-Zq8vXw3kLmTn5rYb7cHd"
LINE = f"token={SECRET}\n".encode()
CLEAN = "订单 13812345678 华东\n".encode()


def scrubbed(content):
    scrubber = Scrubber()
    for secret in (SECRET, "12345678", "芝麻开门-2024"):
        scrubber.learn(secret)
    return b"".join(FileScrubbing(scrubber).chunks(io.BytesIO(content)))


def zipped(content, name="a", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        archive.writestr("logs/", b"")
        archive.writestr(name, content)
    return packed.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("a")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def mailed(content):
    mail = EmailMessage()
    mail["Subject"] = "logs"
    mail.add_attachment(content, "application", "octet-stream")
    return mail.as_bytes()


def in_pdf(stream):
    return b"%PDF-1.4\n4 0 obj<<>>stream\n" + stream + b"\nendstream endobj\n%%EOF"


def saved(document):
    document.save(content := io.BytesIO())
    return content.getvalue()


PACKINGS = [zipped, tarred, mailed, gzip.compress, bz2.compress, zlib.compress]
PACKINGS += [
    lambda it: lzma.compress(it, preset=0),
    lambda it: lzma.compress(it, lzma.FORMAT_ALONE, preset=0),
]


@given(st.lists(st.sampled_from(PACKINGS), min_size=1, max_size=4), st.sampled_from(["utf-8", "utf-16"]))
def test_however_it_is_packed_a_file_is_withheld_or_kept_whole(packings, encoding):
    clean, secret = (it.decode().encode(encoding) for it in (CLEAN, LINE))
    for pack in packings:
        clean, secret = pack(clean), pack(secret)
    assert scrubbed(clean) == clean
    with pytest.raises(Withheld, match="holds a credential"):
        scrubbed(secret)


def test_a_text_file_loses_the_secret_and_nothing_else():
    assert scrubbed(CLEAN + LINE + b"pwd=12345678") == CLEAN + b"token=[redacted]\npwd=[redacted]"


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["key", SECRET, 7])
    return saved(book)


def word_file_whose_runs_split_it():
    document = docx.Document()
    paragraph = document.add_paragraph()
    for run in ("密钥 ", SECRET[:9], SECRET[9:]):
        paragraph.add_run(run)
    return saved(document)


HOLDING = {
    "binary": lambda: b"\x89PNG\x00\xff" + LINE,
    "binary only later": lambda: LINE + b"x" * 5 * 1024**2 + b"\x00",
    "utf-16-be": lambda: LINE.decode().encode("utf-16-be"),
    "utf-32": lambda: LINE.decode().encode("utf-32"),
    "weak in utf-16": lambda: "password=12345678".encode("utf-16"),
    "chinese in gbk": lambda: "口令 芝麻开门-2024".encode("gbk"),
    "chinese in utf-16": lambda: "口令 芝麻开门-2024".encode("utf-16"),
    "wrapped base64": lambda: base64.encodebytes(b"x" * 40 + LINE),
    "name of a part": lambda: zipped(b"x", f"{SECRET}.txt"),
    "cut short": lambda: gzip.compress(LINE + random.Random(1).randbytes(50_000))[:-999],
    "workbook": workbook,
    "word": word_file_whose_runs_split_it,
    "pdf": lambda: in_pdf(zlib.compress(b"BT (" + LINE + b") Tj")),
    "pdf in ascii85": lambda: in_pdf(base64.a85encode(zlib.compress(LINE), adobe=True)[2:]),
    "pdf with kerning": lambda: in_pdf(zlib.compress(f"BT [({SECRET[:9]})-12({SECRET[9:]})] TJ".encode())),
    "attachment of a pdf": lambda: in_pdf(zlib.compress(zipped(LINE))),
}


@pytest.mark.parametrize("kind", HOLDING)
def test_a_file_that_is_not_plain_text_is_withheld(kind):
    with pytest.raises(Withheld, match="holds a credential"):
        scrubbed(HOLDING[kind]())


def test_a_pdf_is_judged_by_the_text_that_it_shows(tmp_path):
    office.pdf(path := tmp_path / "a.pdf", "订单 13812345678")
    assert scrubbed(path.read_bytes()) == path.read_bytes()
    office.pdf(path, SECRET[:10], SECRET[10:])
    with pytest.raises(Withheld, match="holds a credential"):
        scrubbed(path.read_bytes())


def test_a_secret_across_two_chunks_is_found(monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 16)
    assert scrubbed(LINE) == b"token=[redacted]\n"
    with pytest.raises(Withheld):
        scrubbed(zipped(LINE))


@given(st.sampled_from(PACKINGS), st.integers(0, 400), st.binary(max_size=9))
def test_a_file_with_no_secret_stays_the_same_even_if_damaged(pack, place, damage):
    whole = pack(CLEAN * 9)
    for content in (whole[:place], whole[:place] + damage + whole[place + len(damage) :]):
        assert scrubbed(content) == content


def test_a_file_that_cannot_be_checked_is_withheld(monkeypatch):
    nested = CLEAN
    for _ in range(files.MAX_DEPTH + 1):
        nested = gzip.compress(nested)
    with pytest.raises(Withheld, match="too deep"):
        scrubbed(nested)
    monkeypatch.setattr(archives, "MAX_DOCUMENT_BYTES", 1000)
    with pytest.raises(Withheld, match="cannot be checked"):
        scrubbed(in_pdf(zlib.compress(bytes(2000))))
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 1000)
    for large in (zipped(bytes(2000)), bz2.compress(bytes(2000))):
        with pytest.raises(Withheld, match="too much"):
            scrubbed(large)
