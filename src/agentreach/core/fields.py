"""Finding a field in a JSON Schema, through `$ref`s, choices and lists."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

Node = Mapping[str, Any]

_ALTERNATIVES = ("allOf", "anyOf", "oneOf", "then", "else", "items", "prefixItems")


class Fields:
    """All that a schema says of one place in a value. A list stands for its items."""

    def __init__(self, root: Node, nodes: Sequence[Any] | None = None) -> None:
        self._root = root
        self._below: dict[str, Fields] = {}
        self._nodes = _flattened(root, [root] if nodes is None else nodes)
        self.names = dict.fromkeys(name for node in self._nodes for name in _mapping(node.get("properties")))

    def below(self, name: str) -> "Fields":
        if name not in self._below:
            nodes = [_mapping(node.get("properties")).get(name) for node in self._nodes]
            if name not in self.names:
                nodes = [node.get("additionalProperties") for node in self._nodes]
            self._below[name] = Fields(self._root, nodes)
        return self._below[name]

    def is_optional(self, name: str) -> bool:
        return name in self.names and not any(name in _listed(node.get("required")) for node in self._nodes)

    @property
    def default(self) -> Any:
        return next((node["default"] for node in self._nodes if "default" in node), None)

    @property
    def is_open(self) -> bool:
        """Whether there may be fields that the schema does not name, as in a `dict` or a table's rows."""
        for node in self._nodes:
            if node.get("additionalProperties", False) is not False or node.get("patternProperties"):
                return True
        if self.names:
            return False
        types = {name for node in self._nodes for name in _listed(node.get("type")) if isinstance(name, str)}
        return "object" in types or types <= {"array", "null"}


def _flattened(root: Node, nodes: Sequence[Any]) -> list[Node]:
    found: dict[int, Node] = {}
    pending = list(reversed(nodes))
    while pending:
        node = pending.pop()
        if isinstance(node, Mapping) and id(node) not in found:
            found[id(node)] = node
            pending += [part for key in _ALTERNATIVES for part in _listed(node.get(key))]
            pending.append(_target(root, node.get("$ref")))
    return list(found.values())


def _target(root: Node, reference: Any) -> Any:
    if not (isinstance(reference, str) and re.match("#(/|$)", reference)):
        return None
    node: Any = root
    for step in unquote(reference).split("/")[1:]:
        steps = (
            {str(index): it for index, it in enumerate(node)} if isinstance(node, list) else _mapping(node)
        )
        node = steps.get(step.replace("~1", "/").replace("~0", "~"))
    return node


def _mapping(value: Any) -> Node:
    return value if isinstance(value, Mapping) else {}


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]
