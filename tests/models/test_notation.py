import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.core.codec import to_text
from agentreach.core.messages import RawCall, ToolMessage
from agentreach.models.notation import terse

TEXTS = st.text('ab1 0.-e$#":,{}[]\\\n华') | st.sampled_from(["true", "null", "1e5", "007", "-1", "1.50"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=12,
)


def sent(**fields):
    return terse(ToolMessage(RawCall("1", "look", "{}"), to_text(fields)))


def read(text):
    def quoted(token):
        if token[0].startswith('"'):
            return token[0]
        is_key = text[token.end() : token.end() + 1] == ":"
        is_other = re.fullmatch(r"true|false|null|-?\d+(\.\d+)?(e[+-]?\d+)?", token[0])
        return token[0] if is_other and not is_key else f'"{token[0]}"'

    return json.loads(re.sub(r'"(?:[^"\\]|\\.)*"|[^"{}\[\]:,]+', quoted, text))


@given(st.lists(VALUES))
def test_every_value_can_be_read_back_with_its_type(values):
    assert read(sent(status="success", handle="$r1", data=values).removeprefix("$r1 = ")) == values


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        ({"城市": "New York", "zip": "07750", "7": [1, "a,b"]}, '{城市:New York,zip:"07750",7:[1,"a,b"]}'),
        ('Line "one"\nLine two', 'Line "one"\nLine two'),
        ("", '""'),
        ("1200", '"1200"'),
        ("-0.5", '"-0.5"'),
        ("false", '"false"'),
        ("1200 units", "1200 units"),
        ({"None": ["True", "None", "NaN", "Nancy"]}, '{None:["True","None","NaN",Nancy]}'),
        (['say "a', "a\\", "b", '"c" d', "-1", "null"], r'["say \"a","a\\",b,"\"c\" d","-1","null"]'),
    ],
)
def test_a_whole_result_is_its_handle_and_its_value(data, shown):
    assert sent(status="success", handle="$r1", data=data) == f"$r1 = {shown}"


def test_what_else_came_with_a_result_is_kept():
    assert (
        sent(status="success", handle="$r1", data=1, note="Old.")
        == "{status:success,handle:$r1,data:1,note:Old.}"
    )
    assert sent(status="unknown", message="Ask, first.") == '{status:unknown,message:"Ask, first."}'


def test_a_table_reads_as_its_rows_do_one_by_one():
    texts = ["id", "a b", "a ", "7", "true", "名称", "},{", "id:", '"id":', "\\", ",", ":", "", "$r1"]
    chance = random.Random(1)

    def shown(value):
        result = ToolMessage(
            RawCall("1", "look", "{}"), to_text({"status": "success", "handle": "$r1", "data": value})
        )
        return terse(result).removeprefix("$r1 = ")

    for _ in range(2000):
        some = chance.sample(texts, 4)
        rows = [{key: chance.choice(some) for key in chance.sample(some, 2)} for _ in range(3)]
        assert shown(rows) == f"[{','.join(map(shown, rows))}]"
