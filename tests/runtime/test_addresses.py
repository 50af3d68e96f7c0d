"""Destinations are matched as whole values, and rows are counted in any form."""

import gzip
import io
import json
import tarfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentreach import File
from agentreach.policy.addresses import Text, destinations_in, mentions
from agentreach.results.row_counts import rows_in, rows_in_file


def is_named(value, words):
    return all(map(Text(words).names, destinations_in(value)))


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("bob@example.com", "Mail it to bob@example.com."),
        ("BOB@Example.com", "mail 'bob@example.COM', please"),
        ("bob@example.com", "把报表发给bob@example.com，谢谢"),
        ("bob@example.com", "发到bob＠example.com邮箱"),
        ("Bob Li <bob@example.com>", "to bob@example.com"),
        ('"Li, Bob" <bob@example.com>, ann@example.com', "Bob <bob@example.com>;ann@example.com"),
        ("bob+a@example.com", "a@b.com/bob+a@example.com"),
        ("张三@例子.中国", "发给张三@例子.中国，谢谢"),
        ("张三", "给张三转100元"),
        ("张三", "转账给张三。"),
        ("#ops", "post it in the ops channel"),
        ("Le Marais", "book 'le  marais'"),
        ("6222021234567890", "打到6222 0212 3456 7890账户"),
        ("138-0013-8000", "发短信给13800138000 100元"),
        ("GB29NWBK60161331926819", "Refund GB29NWBK60161331926819."),
        ("https://hooks.test/a?k=1", "推送到https://HOOKS.test/a?k=1，谢谢"),
        ("https://hooks.test/a", "推送到https://hooks.test/a然后告诉我"),
        ("https://www.shop.test/any/page", "look on shop.test."),
        ("https://wiki.test/w/%E4%B8%AD%E5%9B%BD", "see (https://wiki.test/w/中国)"),
    ],
)
def test_the_requester_names_a_destination_in_any_spelling(value, words):
    assert is_named(value, words)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("bob@example.com.evil.test", "to bob@example.com"),
        ("bob@example.com", "to bob@example.com.cn"),
        ("bob@example.co", "发给bob@example.com"),
        ("ob@example.com", "发给bob@example.com"),
        ("bob@example.com", "to jim.bob@example.com"),
        ("bob@example.com <x@evil.test>", "to bob@example.com"),
        ("Bob <x@evil.test>", "to Bob"),
        ("bob@example.com, x@evil.test", "to bob@example.com"),
        ("bob@example.com x@evil.test", "to bob@example.com"),
        ("x@example.com", "see example.com"),
        ("bob", "to bob@example.com"),
        ("Ann", "to Anna"),
        ("张三", "给张三丰转100元"),
        ("三丰", "给张三丰转100元"),
        ("622202123456", "to 6222 0212 3456 7890"),
        ("1380013800", "to 13800138000"),
        ("https://shop.test.evil.test/", "look on shop.test"),
        ("https://shop.test@evil.test/", "look on shop.test"),
        ("https://evil.test\\@shop.test/", "look on shop.test"),
        ("https://example.com/a", "to bob@example.com"),
        ("https://hooks.test/a/b", "to https://hooks.test/a"),
        ("https://hooks.test/a?d=1", "to https://hooks.test/a"),
    ],
)
def test_a_part_or_a_lookalike_is_not_named(value, words):
    assert not is_named(value, words)


def test_file_names_are_no_links():
    text = (
        "See report.csv, README.md, v1.2 and Node.js, or [pay.test/a](https://evil.test/b)，访问www.x.cn了解"
    )
    assert [it.key for it in mentions(text)] == ["pay.test/a", "evil.test/b", "x.cn"]


@settings(derandomize=True, max_examples=200)
@given(st.text("ab1@.:/<>\"', -#?\\张给]("), st.text("ab1@.:/ 张给"))
def test_any_value_can_be_judged_and_no_words_name_nothing(value, words):
    is_named(value, words)
    assert not any(map(Text("").names, destinations_in(value)))


LINES = "id,name\n" + "".join(f'{n},"Li, {n}"\n' for n in range(150))


def zipped(name, content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return packed.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        entry = tarfile.TarInfo("a.csv")
        entry.size = len(content)
        tar.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


FILES = {
    "a.csv": (LINES.encode(), 150),
    "renamed.txt": (LINES.encode(), 150),
    "wide.csv": (LINES.encode("utf-16"), 150),
    "a.json": (json.dumps({"rows": [{"id": n} for n in range(150)]}).encode(), 150),
    "a.zip": (zipped("b.zip", zipped("a.csv", LINES)), 150),
    "a.tgz": (gzip.compress(tarred(LINES.encode())), 150),
    "prose.txt": (b"It was late, and it rained.\nNobody came to the shop.\n" * 200, 0),
    "broken.zip": (b"PK\x03\x04 and no more", 0),
}


@pytest.mark.parametrize("name", FILES)
def test_rows_are_counted_in_a_file(tmp_path, name):
    content, rows = FILES[name]
    (tmp_path / name).write_bytes(content)
    assert rows_in_file(File(tmp_path / name)) == rows


def test_rows_are_counted_in_an_argument():
    assert rows_in({"data": {"ids": list(range(150))}, "tags": ["a", "b"]}) == 150
    assert rows_in(LINES) == 150
