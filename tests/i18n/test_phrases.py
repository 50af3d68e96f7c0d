"""A message keeps its key on its way to a reader, and is plain English for everyone else."""

import copy
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import ReachError
from agentreach.core import codec
from agentreach.core.events import (
    AttemptFailed,
    CallDiverted,
    CallFinished,
    Event,
    TaskEnded,
    WaitOpened,
)
from agentreach.core.masking import Scrubber
from agentreach.core.outcome import refusal
from agentreach.core.stored_json import StoredJson
from agentreach.core.waits import open_wait
from agentreach.i18n import Phrase, catalogue, joined, language_for, language_of_locale, phrase

CHINESE = language_for("zh")
EVENTS = StoredJson(Event)
CARRIERS = [
    (lambda text: TaskEnded("failed", message=text), lambda event: event.message),
    (lambda text: CallFinished("c1", refusal("no", text)), lambda event: event.outcome.message),
    (lambda text: AttemptFailed("c1", refusal("no", text)), lambda event: event.outcome.message),
    (lambda text: CallDiverted("c1", "other", refusal("no", text)), lambda event: event.outcome.message),
    (
        lambda text: WaitOpened(
            open_wait("t", kind="approval", rule="r", reason=text, requested_by="a", opened_at=0)
        ),
        lambda event: event.wait.reason,
    ),
]


@given(st.sampled_from(CARRIERS), st.text(), st.floats(0, 1e6))
def test_a_message_comes_back_from_the_journal_in_both_languages(carrier, error, seconds):
    make, message_of = carrier
    inner = phrase("model.unavailable", error=error)
    written = phrase("model.asked_again", seconds=seconds, error=inner)
    read = message_of(EVENTS.read(EVENTS.storable(make(written))[1]))
    assert read == f"The model will be asked again in {seconds:.0f} s. The model is unavailable. {error}"
    assert CHINESE.retell(read) == f"将在 {seconds:.0f} 秒后再次请求模型。模型不可用。{error}"
    assert codec.decode(codec.encode(read)) == language_for("en").retell(read) == read


def test_a_value_that_is_not_utf8_can_be_stored():
    event, _ = EVENTS.storable(TaskEnded("failed", message=phrase("model.unavailable", error="\udcff")))
    assert CHINESE.retell(event.message) == "模型不可用。\ufffd"


def test_rewording_the_english_keeps_the_chinese_of_old_and_new_messages(monkeypatch):
    old = phrase("limit.rounds", count=3)
    monkeypatch.setitem(catalogue.templates("en"), "limit.rounds", "All {count} rounds are gone.")
    new = phrase("limit.rounds", count=3)
    assert new == "All 3 rounds are gone."
    assert CHINESE.retell(old) == CHINESE.retell(new) == "任务已用完 3 轮。"


@pytest.mark.parametrize("wording", [[["gone", {}]], [["limit.rounds", {"renamed": 3}]], [7], [["a"]]])
def test_a_wording_of_another_version_leaves_the_english(wording):
    assert CHINESE.retell(Phrase.of("As it was.", wording)) == "As it was."


def test_a_message_that_was_stored_with_no_key_keeps_its_chinese():
    stored = b'{"event":"TaskEnded","status":"failed","message":"The task has used its 12 rounds."}'
    assert CHINESE.retell(EVENTS.read(stored).message) == "任务已用完 12 轮。"


def test_a_message_survives_joining_raising_and_copying():
    first, second = phrase("undo.already"), phrase("undo.tool_gone")
    for text in (joined([first, "", None, second]), first + " " + second):
        for passed in (text, str(ReachError(text)), copy.deepcopy(text), pickle.loads(pickle.dumps(text))):
            assert passed == "It is already undone. Its tool is gone."
            assert CHINESE.retell(passed) == "已经撤销过。它的工具已被移除。"
    assert CHINESE.retell("pay: " + first) == "pay: 已经撤销过。"


def test_scrubbing_leaves_no_secret_among_the_values_and_keeps_a_clean_message():
    scrubber, secret = Scrubber(), "sk-4f9a1c77e02b4d6f8a35"
    scrubber.learn(secret)
    for scrub in (scrubber.text, scrubber.json):
        event = TaskEnded("failed", message=scrub(phrase("model.unavailable", error=secret)))
        assert secret.encode() not in codec.encode(event)
        assert CHINESE.retell(scrub(phrase("undo.already"))) == "已经撤销过。"


@pytest.mark.parametrize(
    ("wanted", "code"),
    [("fr, en;q=0.8, zh;q=0.5", "en"), ("zh-CN,zh;q=0.9,en;q=0.8", "zh"), ("zh_CN.UTF-8", "zh"), ("C", "en")],
)
def test_the_language_is_the_first_known_one_of_a_header_or_a_locale(wanted, code, monkeypatch):
    monkeypatch.setenv("LANGUAGE", wanted)
    assert language_for(wanted).code == language_of_locale().code == code
