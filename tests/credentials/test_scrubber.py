import base64
import html
import random
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.core import codec, masking
from agentreach.core.masking import HIDDEN, Scrubber

SECRETS = st.text('ABCXYZ0189-_./+=!&"\\ 密é', min_size=8, max_size=60).filter(
    lambda text: text == text.strip()
)
AROUND = st.text("mnop,，\n", max_size=20)


def knowing(*secrets):
    scrubber = Scrubber()
    for secret in secrets:
        scrubber.learn(secret)
    return scrubber


@given(SECRETS, AROUND, AROUND, st.sampled_from([str, quote, html.escape, lambda text: repr(text)[1:-1]]))
def test_a_secret_is_hidden_at_any_place_in_any_kind_of_value(secret, before, after, spell):
    scrubber, text, clean = knowing(secret), before + spell(secret) + after, before + HIDDEN + after
    assert scrubber.text(text) == clean
    assert scrubber.binary(text.encode()) == clean.encode()
    assert scrubber.json({text: [text]}) == {clean: [clean]}


@given(SECRETS, st.binary(max_size=5), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]))
def test_a_secret_is_hidden_inside_longer_base64(secret, before, encode):
    assert HIDDEN in knowing(secret).text(encode(before + secret.encode() + b":x").decode())


@given(SECRETS, AROUND, st.integers(6, 60))
def test_the_start_of_a_secret_is_hidden_where_a_text_was_cut(secret, before, kept):
    assert knowing(secret).json([f"{before}{secret[:kept]}… and so on"]) == [f"{before}{HIDDEN}… and so on"]


@given(SECRETS, st.lists(st.text("mnop，…\n")))
def test_other_data_is_left_as_it_is(secret, value):
    assert knowing(secret).json(value) is value


@pytest.mark.parametrize(
    ("value", "echoed"),
    [
        ("Token abc123", "abc123"),
        ("SSWS 00Qk3vXw8ZqLmTn5rYb7", "00Qk3vXw8ZqLmTn5rYb7"),
        ("Basic " + base64.b64encode(b"ops:the-password").decode(), "the-password"),
        ("Basic " + base64.b64encode(b"the-api-key:X").decode(), "the-api-key"),
    ],
)
def test_what_a_header_value_holds_is_hidden_too(value, echoed):
    assert knowing(value).text(f"ops X sent {echoed}.") == f"ops X sent {HIDDEN}."


def test_short_secrets_and_passphrases_do_not_eat_ordinary_text():
    assert knowing("abc", "correct horse").text("abc abcd horse") == f"{HIDDEN} abcd horse"


def test_rotation_forgets_only_tokens_that_are_no_longer_used(monkeypatch):
    monkeypatch.setattr(masking, "_MOST_ROTATING", 100)
    dice, scrubber = random.Random(1), knowing("from-the-settings")
    tokens = ["eyJhbGciOiJSUzI1NiJ9." + dice.randbytes(20).hex() for _ in range(500)]
    for token in tokens:
        scrubber.learn(token, rotating=True)
        scrubber.learn("in-constant-use", rotating=True)
    known = ["from-the-settings", "in-constant-use", *tokens[-45:]]
    assert scrubber.json(known) == [HIDDEN] * len(known)
    assert not scrubber.finds(codec.encode(tokens[:400]))
