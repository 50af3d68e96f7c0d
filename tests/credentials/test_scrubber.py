import base64
import html
import json
import random
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.core import codec, masking
from agentreach.core.masking import HIDDEN, Scrubber

SECRETS = st.text('ABCXYZ0189-_./+=!&"\\ 密é', min_size=8, max_size=60).filter(
    lambda text: text == text.strip() and not text.replace("-", "").replace("_", "").isalnum()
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
    monkeypatch.setattr(masking, "_MAX_ROTATING", 100)
    dice, scrubber = random.Random(1), knowing("from-the-settings")
    tokens = ["eyJhbGciOiJSUzI1NiJ9." + dice.randbytes(20).hex() for _ in range(500)]
    for token in tokens:
        scrubber.learn(token, rotating=True)
        scrubber.learn("in-constant-use", rotating=True)
    known = ["from-the-settings", "in-constant-use", *tokens[-45:]]
    assert scrubber.json(known) == [HIDDEN] * len(known)
    assert not scrubber.finds(codec.encode(tokens[:400]))


TOKEN = "FAKE-tok-9f8e7d6c5b4a39281706"
LINES = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7", "x1y2z3+Qw/8=="]
PEM = "-----BEGIN PRIVATE KEY-----\r\n{}\r\n{}\r\n-----END PRIVATE KEY-----".format(*LINES)
ACCOUNT = json.dumps({"project_id": "shop-prod", "email": "a@example.com", "private_key": PEM, "x": [TOKEN]})


@pytest.mark.parametrize(
    ("secret", "parts"),
    [
        (PEM, LINES),
        (ACCOUNT, [*LINES, TOKEN]),
        (base64.b64encode(ACCOUNT.encode()).decode(), [*LINES, TOKEN]),
        ('{"账号": "shop-prod", "密钥": "p@ss w0rd!"}', ["p@ss w0rd!"]),
        (f"[default]\nproject = shop-prod\naws_secret_access_key = {TOKEN}", [TOKEN]),
        ("Server=shop-prod;User Id=a@example.com;Password=s3cr3t!x", ["s3cr3t!x"]),
        ("amqp://shop-prod:s3cr%40t!x@mq.example.com", ["s3cr@t!x"]),
        (f"a@example.com:{TOKEN}", [TOKEN]),
    ],
)
def test_the_secret_parts_of_a_credential_are_hidden_and_its_other_parts_are_not(secret, parts):
    public = ["shop-prod", "a@example.com", "-----BEGIN PRIVATE KEY-----"]
    assert knowing(secret).json([*parts, *public]) == [HIDDEN] * len(parts) + public


@given(st.integers(0, 17), st.integers(12, 29), AROUND)
def test_any_long_piece_of_a_token_is_hidden_in_an_error(start, length, around):
    piece = TOKEN[start : start + length]
    assert knowing(TOKEN).text(f"{around} {piece} {around}") == f"{around} {HIDDEN} {around}"


@pytest.mark.parametrize("mark", ["…", "...", "*****"])
def test_both_ends_of_a_shortened_token_are_hidden(mark):
    scrubber, hidden = knowing(TOKEN), f"key {HIDDEN}{mark}{HIDDEN}'"
    assert scrubber.text(f"key {TOKEN[:6]}{mark}{TOKEN[-6:]}'") == hidden
    assert scrubber.json([f"key {TOKEN[:10]}{mark}{TOKEN[-10:]}'"]) == [hidden]


def test_text_that_only_starts_as_a_secret_does_is_left_alone():
    scrubber = knowing(
        "sk-proj-Zq8vXw3kLmTn5r", "production-Zq8vXw3k", f"https://example.com/hook?key={TOKEN}"
    )
    data = ["keys look like sk-proj-...", "now in production…", "see https://example.com/…"]
    assert scrubber.json(data) is data


@pytest.mark.parametrize("weak", ["12345678", "123456", "postgres", "admin", "Password", "芝麻开门"])
def test_a_weak_password_is_hidden_only_where_it_stands_as_one(weak):
    scrubber = knowing(weak)
    data = [f"138{weak}", weak, f"bob@{weak}.com", {"author": weak, weak: 12345678}, f"订单{weak}已发货"]
    assert scrubber.json(data) is data
    assert scrubber.binary(codec.encode(data)) == codec.encode(data)
    for form in ("DB_PASSWORD={}", "pg://u:{}@db", '{{"pwd": "{}"}}', "密码是{}。", "the password is {}"):
        assert scrubber.json({"t": form.format(weak)}) == {"t": form.format(HIDDEN)}
    assert scrubber.json({"password": weak}) == {"password": HIDDEN}
    assert scrubber.text(f"refused {weak}, not 1{weak}") == f"refused {HIDDEN}, not 1{weak}"
    assert scrubber.for_holder_of(weak).json([weak, f"1{weak}"]) == [HIDDEN, f"1{weak}"]


def test_a_word_with_a_number_is_hidden_only_as_a_whole_word():
    assert knowing("admin123").json(["admin123", "admin1234@x.cn"]) == [HIDDEN, "admin1234@x.cn"]
