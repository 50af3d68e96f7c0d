import tracemalloc

import pytest

from agentreach import ToolError
from agentreach.core.codec import encode, encode_lines
from agentreach.core.outcome import Stored
from agentreach.results import references
from agentreach.results.reading import StoredResult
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


FIRST_STEPS = ["[0]", "[-1]", "[4]", "[5]", "[-6]", "[1:3]", "[::-2]", "[3:1]", "[-2:]", "[::0]", "[*]", "[]"]
FIRST_STEPS += ["[?id > `2`]", "[?订 == 'x']", ".length(@)", ".[@]"]
LATER_STEPS = [
    ".id",
    ".订",
    ".tags",
    "[0]",
    "[]",
    "[-1:]",
    ".*",
    " | [0]",
    " | length(@)",
    " || [1]",
    " == [0]",
]


def stored_table(rows, path):
    path.write_bytes(encode_lines(rows))
    return StoredResult("$r1", Stored("table", 0, "", rows=len(rows)), path=path)


def found_by(look):
    try:
        return look()
    except ToolError as error:
        return str(error)


def test_a_path_finds_the_same_in_a_stored_table_as_in_its_rows(tmp_path):
    rows = [{"id": n, "订": "xy"[n % 2], "tags": [[n], None]} for n in range(5)]
    table = stored_table(rows, tmp_path / "rows")
    for chance in chances(500):
        steps = [chance.choice(FIRST_STEPS), *chance.choices(LATER_STEPS, k=chance.randrange(4))]
        reference = references.Reference("$r1", "".join(steps))
        expected = found_by(lambda: references.follow(reference, rows))  # noqa: B023
        assert found_by(lambda: table.part(reference)) == expected, reference  # noqa: B023


@pytest.mark.parametrize("path", ["[-1].id", "[39999:].id | [0]", "[?id == `39999`].id | [0]"])
def test_a_path_to_one_row_does_not_load_the_table(path, tmp_path):
    table = stored_table([{"id": n, "text": "x" * 500} for n in range(40_000)], tmp_path / "rows")
    tracemalloc.start()
    try:
        assert table.part(references.Reference("$r1", path)) == 39_999
        assert tracemalloc.get_traced_memory()[1] < table.path.stat().st_size / 2
    finally:
        tracemalloc.stop()
