"""The base tasks of the Berkeley Function Calling Leaderboard's multi-turn set, read from its package."""

import ast
import json
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import jsonschema_rs
from bfcl_eval.constants.executable_backend_config import MULTI_TURN_FUNC_DOC_FILE_MAPPING
from bfcl_eval.constants.type_mappings import GORILLA_TO_OPENAPI

_TASKS = "BFCL_v4_multi_turn_base.json"


class Call(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    source: str  # as BFCL wrote it, in Python


class Turn(NamedTuple):
    request: str
    calls: list[Call]


@dataclass(frozen=True)
class Case:
    """One task of BFCL, which is a session here."""

    id: str
    classes: list[str]
    initial_config: dict[str, Any]
    functions: dict[str, dict[str, Any]]  # each with `description` and `parameters`
    turns: list[Turn]

    @property
    def calls(self) -> list[Call]:
        return [call for turn in self.turns for call in turn.calls]

    def misfits(self) -> list[tuple[Call, str]]:
        """The ground truth's calls that break BFCL's own schema, each with the argument that does."""
        return [
            (call, str(error.instance_path[0]))
            for call in self.calls
            for error in jsonschema_rs.iter_errors(self.functions[call.tool]["parameters"], call.arguments)
        ]

    def mended(self) -> "Case":
        """With no check on those arguments."""
        functions = json.loads(json.dumps(self.functions))
        for call, name in self.misfits():
            functions[call.tool]["parameters"]["properties"][name] = {}
        return replace(self, functions=functions)


def load_cases() -> list[Case]:
    truths = {line["id"]: line["ground_truth"] for line in _lines(f"possible_answer/{_TASKS}")}
    return [_case(task, truths[task["id"]]) for task in _lines(_TASKS)]


def _case(task: dict[str, Any], truth: list[list[str]]) -> Case:
    functions = {
        function["name"]: function | {"parameters": _json_schema(function["parameters"])}
        for name in task["involved_classes"]
        for function in _lines(f"multi_turn_func_doc/{MULTI_TURN_FUNC_DOC_FILE_MAPPING[name]}")
        if function["name"] not in task.get("excluded_function", ())
    }
    turns = [
        Turn(message["content"], [_call(source, functions) for source in sources])
        for (message,), sources in zip(task["question"], truth, strict=True)
    ]
    return Case(task["id"], task["involved_classes"], task["initial_config"], functions, turns)


def _call(source: str, functions: dict[str, Any]) -> Call:
    node = ast.parse(source, mode="eval").body
    given = dict(zip(functions[node.func.id]["parameters"]["properties"], node.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in node.keywords}
    return Call(node.func.id, {name: ast.literal_eval(value) for name, value in given.items()}, source)


def _json_schema(node: Any) -> Any:
    """BFCL names types as Python does, and has a table that turns them into JSON Schema's."""
    if not isinstance(node, dict):
        return node
    return {
        key: GORILLA_TO_OPENAPI[value] if key == "type" and isinstance(value, str) else _json_schema(value)
        for key, value in node.items()
    }


@cache
def _lines(name: str) -> list[dict[str, Any]]:
    text = (files("bfcl_eval") / "data" / name).read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()]
