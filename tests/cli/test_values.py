import json
import unicodedata
from contextlib import suppress
from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from agentreach import ReachError
from agentreach.cli.output import printable
from agentreach.cli.values import parse_arguments, parse_time


@given(st.text())
def test_printable_text_has_no_controls_and_json_keeps_its_meaning(text):
    assert {char for char in printable(text) if unicodedata.category(char) == "Cc"} <= {"\n", "\t"}
    assert json.loads(printable(json.dumps(text, ensure_ascii=False))) == text


@given(st.text())
def test_the_value_of_a_text_parameter_is_kept_exactly(text):
    assert parse_arguments([f"note={text}"], {"note"}) == {"note": text}


@given(st.lists(st.text('{}[]":,=a1 \udcff')))
def test_any_words_give_arguments_or_a_clear_error(words):
    with suppress(ReachError):
        assert isinstance(parse_arguments(words), dict)


@given(st.text("0123456789-:T+dhw ") | st.sampled_from(["9999-12-31", "0001-01-01", "999999999w"]))
def test_any_text_gives_a_time_or_a_clear_error(text):
    with suppress(ReachError):
        assert parse_time(text, "--until", day_end=True).tzinfo


def test_until_a_date_includes_that_day():
    span = parse_time("2030-01-15", "--until", day_end=True) - parse_time("2030-01-15", "--since")
    assert span == timedelta(days=1)
