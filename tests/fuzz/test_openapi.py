import json

import pytest
import yaml

from agentreach import ConfigError
from agentreach.connectors.openapi import OpenApiConnector
from agentreach.core.codec import encode
from tests.connectors.openapi_documents import OPENAPI, SWAGGER, document, posting, ref
from tests.fuzz.damage import JUNK, chances, damaged, mistyped

SERVED = {
    "servers": [{"url": "https://{a}.shop.test/", "variables": {"a": {"default": "b"}}}],
    "host": "shop.test",
}
DOCUMENTS = [OPENAPI | SERVED, SWAGGER | SERVED]
IN_YAML = [yaml.safe_dump(content, allow_unicode=True) for content in DOCUMENTS]
PARTS = [
    *JUNK,
    10**400,
    "file",
    "//[",
    "{}",
    ref("Order"),
    {"$ref": 1},
    {"$ref": "\0#/a"},
    {"minimum": 10**400},
]
PIECES = [*"{}[]:-&*!|>?'\"\t\n订", "<<: ", "&a ", "*a ", '"\\ud800"', '"\\U99999999"', "!!%ff ", "\n---\n"]


async def imported(folder, content):
    (folder / "api.yaml").write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return await OpenApiConnector(spec=str(folder / "api.yaml"), credential="shop").open()


async def try_one(chance, folder):
    if chance.random() < 0.3:
        content = mistyped(chance.choice(IN_YAML), chance, PIECES)
    else:
        content = damaged(chance.choice(DOCUMENTS), chance, 10, PARTS)
    try:
        tools = await imported(folder, content)
    except ConfigError as error:
        assert "Tool " not in str(error)
        return False
    return all(it.arguments_schema and it.result_schema and encode(it.parameters) for it in tools)


async def test_a_damaged_document_gives_valid_tools_or_a_clear_error(tmp_path):
    outcomes = [await try_one(chance, tmp_path) for chance in chances(150)]
    assert sum(outcomes) > len(outcomes) / 2


def fields(count, schema):
    return {"properties": {f"f{number}": schema for number in range(count)}}


def paths(count, item):
    return {f"/a{number}": item for number in range(count)}


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (
            document(paths(600, {"$ref": "#/x"})) | {"x": {"get": {"parameters": [{}] * 600}}},
            "250,000 parameters",
        ),
        (posting({"allOf": [ref("A")] * 1500}, A=fields(1500, {})), "2,000,000 fields"),
        (f"a: &a {'a' * 100_000}\nb: [{'*a, ' * 3000}]", "its aliases stand for over"),
    ],
    ids=["parameters", "fields", "aliases"],
)
async def test_a_small_document_that_stands_for_a_huge_one_is_refused(tmp_path, content, problem):
    with pytest.raises(ConfigError, match=problem):
        await imported(tmp_path, content if isinstance(content, str) else content | SERVED)


async def test_a_described_ref_shares_its_target_and_a_ref_may_lead_into_a_list(tmp_path):
    content = posting(fields(1500, ref("A") | {"description": "x"}), A=fields(1500, {}))
    assert await imported(tmp_path, content | SERVED)
    [tool] = await imported(tmp_path, posting({"$ref": "#/x/1"}) | SERVED | {"x": [{}, {"type": "integer"}]})
    assert tool.parameters["properties"]["body"]["type"] == "integer"
