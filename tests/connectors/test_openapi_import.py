import json

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from agentreach import ConfigError
from agentreach.connectors.openapi.parsing import parse
from agentreach.connectors.openapi.schemas import OUTER_ROOM_BYTES
from tests.connectors.openapi_documents import OPENAPI, SWAGGER, document, posting, ref


@pytest.fixture
def load(connect, tmp_path, closed_port):
    def load(content, **settings):
        (tmp_path / "api.yaml").write_text(
            content if isinstance(content, str) else json.dumps(content), "utf-8"
        )
        return connect(
            "openapi", **{"spec": "api.yaml", "base_url": f"http://127.0.0.1:{closed_port}"} | settings
        )

    return load


def passes(tool, **arguments):
    return not tool.arguments_schema.problems(arguments)


def findings(api):
    return "\n".join(api.connector._findings)


async def test_a_parameter_whose_name_loses_its_meaning_is_described_by_it(load):
    names = ["Sent", "Sent<", "Sent>", "page[size]"]
    parameters = [{"in": "query", "name": name, "description": "Filter."} for name in names]
    paths = {"/m": {"get": {"operationId": "listMessages", "parameters": parameters}}}
    fields = (await load({"openapi": "3.0.1", "paths": paths})).listMessages.parameters["properties"]
    assert [field.get("description") for field in fields.values()] == [
        "Filter.",
        'Filter. The API calls it "Sent<".',
        'Filter. The API calls it "Sent>".',
        "Filter.",
    ]


@pytest.mark.parametrize("content", [OPENAPI, SWAGGER])
async def test_each_operation_is_a_tool_and_only_get_and_head_are_reads(load, content):
    api = await load(content)
    assert (api.getOrder.risk, api.delete_orders_by_id.risk, api.addOrder.risk) == ("L0", "L2", "L2")
    assert not api.addOrder.idempotent and api.getOrder.outside_text
    assert passes(api.getOrder, id=7) and not passes(api.getOrder) and not passes(api.getOrder, id=7, idd=7)
    assert passes(api.addOrder, body={"item": "茶"}), "an id that is read-only is not asked for"
    assert not passes(api.addOrder, body={"item": "茶", "count": 0})
    assert "查询订单" in api.getOrder.description


async def test_names_are_unique_and_do_not_depend_on_the_filter(load):
    def reading(name, tag):
        return {"get": {"operationId": name, "tags": [tag]}}

    paths = {"/a": reading("list", "A"), "/b": reading("list", "B"), "/c": reading("repos/查询 all", "B")}
    assert list(vars(await load(document(paths))))[1:] == ["list", "get_b", "repos_查询_all"]
    assert list(vars(await load(document(paths), tags=["b"])))[1:] == ["get_b", "repos_查询_all"]
    assert list(vars(await load(document(paths), exclude_tags=["B"])))[1:] == ["list"]
    with pytest.raises(ConfigError, match="The tags: A, B"):
        await load(document(paths), tags=["C"])


async def test_a_schema_that_refers_to_itself_is_checked_at_every_depth(load):
    node = {
        "required": ["name"],
        "properties": {
            "name": {"type": "string"},
            "children": {"type": "array", "items": ref("Node")},
            "next": {"allOf": [ref("Node")], "nullable": True},
            "owner": {"properties": {"root": ref("Node")}},
        },
    }
    tool = (await load(posting(ref("Node"), Node=node))).add
    tree = bad = {"name": "leaf", "next": None}
    for _ in range(20):
        tree = {"name": "branch", "children": [{"name": "twig", "owner": {"root": tree}}]}
    assert passes(tool, body=tree) and len(json.dumps(tool.parameters)) < 1000
    bad["name"] = 5
    assert not passes(tool, body=tree)


@pytest.mark.parametrize(
    "loop", [ref("A"), {"allOf": [ref("A")]}, {"oneOf": [ref("A"), {"type": "integer"}]}]
)
async def test_a_schema_that_is_nothing_but_itself_imports(load, loop):
    assert passes((await load(posting(ref("A"), A=loop))).add, body=1)


async def test_subtypes_that_extend_their_own_union_import(load):
    pet = {"properties": {"name": {"type": "string"}}, "oneOf": [ref("Cat")]}
    cat = {"allOf": [ref("Pet"), {"properties": {"lives": {"type": "integer"}}}]}
    tool = (await load(posting(ref("Pet"), Pet=pet, Cat=cat))).add
    assert passes(tool, body={"name": "a", "lives": 9}) and not passes(tool, body={"lives": "nine"})


async def test_a_huge_schema_is_bounded_and_still_takes_valid_values(load):
    schemas = {
        f"S{level}": {
            "additionalProperties": False,
            "properties": {f"f{n}": ref(f"S{level + 1}") | {"description": "字" * 500} for n in range(30)},
        }
        for level in range(40)
    }
    api = await load(posting(ref("S0"), **schemas, S40={"type": "string"}))
    assert len(msgspec.json.encode(api.add.parameters)) < OUTER_ROOM_BYTES
    assert passes(api.add, body={"f1": {"f2": {"f3": {}}}}) and not passes(api.add, body={"f1": 1})
    assert "skipped the deepest fields of POST /things" in findings(api)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"type": ["integer", "null"], "exclusiveMinimum": 0}, None, 0),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"type": "string", "enum": [1, True]}, "true", 1),
        ({"type": "array", "enum": ["a"], "items": {"type": "string"}}, ["a"], "a"),
        ({"type": "Long", "required": True, "maximum": "9", "default": {}}, 10, "a"),
        ({"type": "string", "format": "date-time"}, "2024-01-01 10:00:00", 1),
        ({"type": "string", "pattern": "^[A-Z]+$"}, "A", "a"),
        ({"type": "string", "pattern": "/^a$/i"}, "A", 1),
        ({"type": "string", "pattern": "(["}, "A", 1),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, 1, "a"),
        ({"const": 3}, 3, 4),
        (
            {"properties": {"$ref": {"type": "string"}, "type": {"type": "integer"}}},
            {"$ref": "a"},
            {"type": "a"},
        ),
        (
            {
                "allOf": [
                    {"properties": {n: {"type": "integer"}}, "additionalProperties": False} for n in "ab"
                ]
            },
            {"a": 1, "b": 2},
            {"c": 3},
        ),
    ],
)
async def test_schemas_are_read_as_their_authors_mean_them(load, schema, good, bad):
    tool = (await load(posting(schema))).add
    assert passes(tool, body=good) and not passes(tool, body=bad)


async def test_refs_reach_files_beside_the_document_and_nothing_else(load, tmp_path, closed_port):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/a.yaml").write_text(
        "A: {properties: {b: {$ref: '#/B'}}}\nB: {$ref: '../api.yaml#/x-n'}"
    )
    (tmp_path / "keys.txt").write_text("description: a secret")
    targets = {
        "near": "parts/a.yaml#/A",
        "far": f"http://127.0.0.1:{closed_port}/a.json",
        "above": "../a.yaml",
        "other": "keys.txt",
        "gone": "#/components/schemas/Gone",
    }
    content = posting({"properties": {name: {"$ref": target} for name, target in targets.items()}})
    content["paths"] |= {"/lost": {"$ref": "#/nowhere"}, "/odd": {"get": {"parameters": [{"in": "query"}]}}}
    api = await load(content | {"x-n": {"type": "integer"}})
    assert passes(api.add, body={"near": {"b": 1}, "far": 1}) and not passes(
        api.add, body={"near": {"b": "1"}}
    )
    for reason in ['a.json" is not fetched', '"../a.yaml" is no', '"keys.txt" is no', 'Gone" names nothing']:
        assert reason in findings(api)
    assert "skipped /lost" in findings(api) and "skipped a parameter of GET /odd" in findings(api)


async def test_a_grant_would_lapse_if_an_operation_moved_but_not_if_it_stayed(load):
    content = posting({"type": "string"})
    before, again = (await load(content)).add, (await load(content)).add
    content["paths"] = {"/admin/things": content["paths"]["/things"]}
    assert before.contract_hash == again.contract_hash != (await load(content)).add.contract_hash


def test_yaml_keeps_dates_switches_and_codes_as_text():
    text = (
        "\ufeffon: off\r\n200: [NO, yes, 2024-01-01, 12:30, 007, =, .inf, 1e3, -1, true, ~, '1', !!str 2]\r\n"
        'base: &base {a: 1, b: 2}\r\nmore: {b: 3, <<: *base}\r\nsaid: "\x92\\ud83d\\ude00"\r\n'
        "text: |\r\n  \t\r\n  hi\r\n"
    )
    assert parse(text.encode(), "api.yaml") == {
        "on": "off",
        "200": ["NO", "yes", "2024-01-01", "12:30", "007", "=", ".inf", 1000, -1, True, None, "1", "2"],
        "base": {"a": 1, "b": 2},
        "more": {"a": 1, "b": 3},
        "said": " 😀",
        "text": "\nhi\n",
    }


_TEXTS = st.text("ab 订:#-'\"\n07", max_size=6)
_SCALARS = st.none() | st.booleans() | st.integers(-99, 99) | st.sampled_from([0.5, -2.25]) | _TEXTS


@given(st.recursive(_SCALARS, lambda inner: st.lists(inner) | st.dictionaries(_TEXTS, inner), max_leaves=8))
def test_yaml_reads_back_what_was_written(value):
    assert parse(yaml.safe_dump([value, value], allow_unicode=True).encode(), "api.yaml") == [value, value]


BOMB = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (BOMB, "its aliases stand for over"),
        ("a: &a [*a]", "use \\$ref"),
        ("[" * 100_000, "nest"),
        ("- " * 100_000, "nested over 200 deep"),
        ("openapi: 3.0.0\npaths:\n\t/a: {}", "line 3"),
        ("<!doctype html><title>Swagger UI</title>", "not the page that shows it"),
        ("", "openapi: 3.x"),
        ("openapi: 3.1.0\nwebhooks: {paid: {}}", "skipped the webhook paid"),
    ],
    ids=lambda value: value[:20],
)
async def test_a_document_that_cannot_be_used_is_refused_with_the_cause(load, content, problem):
    with pytest.raises(ConfigError, match=problem):
        await load(content)


async def test_the_address_comes_from_the_document_unless_it_would_be_unsafe(load):
    async def url_in(content, **settings):
        return (await load(content, base_url=None, **settings)).getOrder.preview(id=1)["url"]

    server = {"url": "https://{region}.shop.test/v1/", "variables": {"region": {"default": "east"}}}
    assert await url_in(OPENAPI | {"servers": [server]}) == "https://east.shop.test/v1/orders/1"
    plain = SWAGGER | {"host": "shop.test:8080", "basePath": "/v2", "schemes": ["http"]}
    assert await url_in(plain) == "http://shop.test:8080/v2/orders/1"
    with pytest.raises(ConfigError, match="in the clear"):
        await url_in(plain, credential="shop")
    with pytest.raises(ConfigError, match="Set base_url"):
        await url_in(OPENAPI | {"servers": [{"url": "/v1"}]})


async def test_a_post_is_not_said_to_create_what_it_may_only_calculate(load):
    paths = {"/quotes": {"post": {"operationId": "quote", "summary": "估算运费，不下单。"}}}
    assert "创建" not in (await load({"openapi": "3.0.1", "paths": paths})).quote.description
