import pytest

from agentreach import ToolError
from agentreach.core.codec import encode
from agentreach.results import references
from tests.fuzz.damage import chances

RESULT = {"a": [{"订": 1, "b": "x"}, {"订": 10**400, "b": None}], "b": "1e999", "c": [2.5, 1e308, 1e308]}
LEAVES = [
    "@",
    "a",
    "b",
    "c",
    "订",
    "*",
    "[0]",
    "[*]",
    "[]",
    "[::0]",
    "`1e999`",
    '`"\\ud800"`',
    "'nan'",
    "`{}`",
    "`[]`",
]
FUNCTIONS = [
    "abs",
    "avg",
    "ceil",
    "contains",
    "join",
    "keys",
    "map",
    "max",
    "max_by",
    "merge",
    "sort_by",
    "sum",
    "to_number",
    "to_string",
    "nope",
]
FORMS = ["{}.{}", "{}|{}", "[{},{}]", "{{k:{},j:{}}}", "a[?{}>{}]", "{}||{}", "&{}", "!{}", "{}[]", "{}{}"]


def expression(chance, depth=3):
    if not depth or chance.random() < 0.25:
        return chance.choice(LEAVES)
    name = chance.choice(FUNCTIONS)
    form = chance.choice([*FORMS, *[name + "({})", name + "({},{})"] * 3])
    return form.format(expression(chance, depth - 1), expression(chance, depth - 1))


def try_one(chance):
    try:
        assert encode(references.follow(references.Reference("$r1", f".{expression(chance)}"), RESULT))
    except ToolError as error:
        assert error.code == "param_error" and encode(str(error))


def test_any_expression_gives_json_or_a_coded_error():
    for chance in chances(500):
        try_one(chance)


@pytest.mark.parametrize(
    "path",
    [
        ".[&a]",
        '.[`"\\ud800"`]',
        ".ceil(to_number(b))",
        ".[@,@]" * 40,
        ".{a:@,b:@}" * 40,
        "." + "to_string([" * 8 + "@" + "])" * 8,
        ".join(b, a[*].b)",
    ],
    ids=lambda path: path[:20],
)
def test_a_path_that_gives_no_json_or_could_fill_the_memory_is_refused(path):
    with pytest.raises(ToolError, match="is not a path"):
        references.follow(references.parse("$r1" + path), RESULT)


def test_a_path_may_pick_and_join_fields():
    reference = references.parse("$r1.{first: a[:1].[订, b], names: join(', ', a[*].b)}")
    assert references.follow(reference, RESULT) == {"first": [[1, "x"]], "names": "x"}
