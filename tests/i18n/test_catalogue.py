"""The catalogues against each other, and against the code that uses them."""

import ast
import re
from functools import cache
from pathlib import Path
from string import Formatter
from typing import get_args

import pytest
from jinja2 import Environment, nodes

import agentreach
from agentreach.core.waits import Wait, WaitKind
from agentreach.i18n import catalogue, language_for
from agentreach.text import quantities, waits

SOURCE = Path(agentreach.__file__).parent
ENGLISH = catalogue.templates("en")
HOW = 'Run: python -m tests.i18n.edit KEY "English" "中文"'


def fields(template):
    return {(name, spec) for _, name, spec, _ in Formatter().parse(template) if name is not None}


def patterns(key):
    """The keys that an expression may give, each as a regular expression."""
    match key:
        case ast.Constant():
            return [re.escape(key.value)]
        case ast.IfExp():
            return patterns(key.body) + patterns(key.orelse)
        case ast.JoinedStr():
            return ["".join(patterns(it)[0] if isinstance(it, ast.Constant) else r"\w+" for it in key.values)]
    raise AssertionError(f"Write the key out, so that it can be checked: {ast.unparse(key)}")


def uses_in_python(file):
    for call in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(call, ast.Call) and re.fullmatch(r"phrase|_|.*language\.say", ast.unparse(call.func)):
            for pattern in patterns(call.args[0]):
                yield pattern, {keyword.arg for keyword in call.keywords}


def uses_in_template(file):
    for call in Environment().parse(file.read_text("utf-8")).find_all(nodes.Call):
        if getattr(call.node, "name", None) == "_":
            yield re.escape(call.args[0].value), {keyword.key for keyword in call.kwargs}


@cache
def uses():
    """Each use of a key: its file, its pattern, the keys that fit, and the names of its values."""
    found = [(file, *use) for file in SOURCE.rglob("*.html") for use in uses_in_template(file)]
    for file in SOURCE.rglob("*.py"):
        text = file.read_text("utf-8")
        if file.parent.name != "i18n" and ("agentreach.i18n" in text or "language.say" in text):
            found += [(file, *use) for use in uses_in_python(file)]
    keys = "\n".join(ENGLISH)
    return [
        (file.name, pattern, re.findall(rf"^{pattern}(?:\.one)?$", keys, re.MULTILINE), names)
        for file, pattern, names in found
    ]


def test_every_key_that_the_code_uses_is_in_the_catalogue():
    assert [(file, pattern) for file, pattern, keys, _ in uses() if not keys] == [], HOW


def test_the_code_gives_a_message_exactly_its_values():
    """A value that the text does not show would be stored without having been scrubbed."""
    for file, _, keys, names in uses():
        for key in keys:
            assert {name for name, _ in fields(ENGLISH[key])} == names, (file, key)


def test_every_key_is_used():
    used = {key for _, _, keys, _ in uses() for key in keys}
    unused = [key for key in ENGLISH if key not in used and not key.startswith("word.")]
    assert unused == [], "Run: python -m tests.i18n.edit KEY"


def test_every_message_has_its_chinese_with_the_same_values():
    chinese = {key: translation for key, _, translation in catalogue.entries("zh") if translation}
    assert sorted(chinese.keys() ^ ENGLISH.keys()) == [], HOW
    assert [key for key in ENGLISH if fields(ENGLISH[key]) != fields(chinese[key])] == []


def test_the_chinese_was_written_for_the_present_english():
    assert [key for key, source, _ in catalogue.entries("zh") if source != ENGLISH.get(key)] == [], HOW


@pytest.mark.parametrize("name", ["en", "zh"])
def test_every_entry_is_read_once(name):
    written = catalogue.path_of(name).read_text("utf-8").count("\nmsgid ") - 1  # one is the header
    assert len(catalogue.templates(name)) == written


def test_an_entry_may_be_wrapped_as_translators_editors_wrap_it(tmp_path, monkeypatch):
    wrapped = '#: a comment\r\nmsgctxt "key"\r\nmsgid ""\r\n"Say \\"a\\" "\r\n"twice\\n"\r\nmsgstr "说"\r\n'
    (tmp_path / "zh.po").write_bytes(wrapped.encode())
    monkeypatch.setattr(catalogue, "path_of", lambda name: tmp_path / f"{name}.po")
    assert list(catalogue.entries("zh")) == [("key", 'Say "a" twice\n', "说")]


@pytest.mark.parametrize("kind", get_args(WaitKind))
def test_every_kind_of_wait_has_its_words_in_chinese(kind):
    wait = Wait(id="1-2", kind=kind, rule="", reason="", requested_by="", opened_at=0, deadline=60, tool="付")
    texts = [waits.headline(wait), waits.next_step(wait), waits.for_a_peer([wait]), waits.for_a_model(wait)]
    texts += waits.choices(wait).values()
    if kind != "timer":  # which ends at its deadline, and does not expire
        texts.append(waits.expiry(wait))
    assert not re.search("[a-z]{2}", " ".join(map(language_for("zh").retell, texts)))


@pytest.mark.parametrize(
    ("seconds", "english", "chinese"),
    [
        (0, "<1 ms", "<1 毫秒"),
        (1.5, "1.5 s", "1.5 秒"),
        (60, "1 min", "1 分钟"),
        (7200, "2 h", "2 小时"),
        (86_400, "1 d", "1 天"),
    ],
)
def test_a_length_of_time_is_told_in_its_largest_unit(seconds, english, chinese):
    text = quantities.duration(seconds)
    assert (text.split(), language_for("zh").retell(text).split()) == (english.split(), chinese.split())
