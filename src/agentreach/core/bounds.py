"""Limits on argument values, as tool rules and standing grants state them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache, reduce
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from agentreach.core.codec import clip, to_text
from agentreach.core.errors import did_you_mean
from agentreach.i18n import phrase

_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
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
    def choices(self) -> list[Any]:
        """The values that the schema lists."""
        return [it for node in self._nodes for it in _listed(node.get("enum", node.get("const", ())))]

    def values_of(self, keyword: str) -> list[Any]:
        return [node[keyword] for node in self._nodes if keyword in node]

    @property
    def types(self) -> set[str]:
        """Empty if the schema does not say."""
        names = {it for given in self.values_of("type") for it in _listed(given) if isinstance(it, str)}
        return names - {"array", "null"}

    @property
    def has_only_choices(self) -> bool:
        typed = [node for node in self._nodes if node.get("type") not in (None, "array", "null")]
        return bool(self.choices) and all("enum" in node or "const" in node for node in typed)

    @property
    def is_open(self) -> bool:
        """Whether there may be fields that the schema does not name, as in a `dict` or a table's rows."""
        for node in self._nodes:
            if node.get("additionalProperties", False) is not False or node.get("patternProperties"):
                return True
        if self.names:
            return False
        return "object" in self.types or not self.types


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


class Bound(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What one argument may be. Each item of a list is held to it.

    In `allow`, `*` stands for one part of an address or path, and `**` for anything.
    """

    min: float | None = None
    max: float | None = None
    allow: tuple[Any, ...] | None = None

    def objection(self, value: Any) -> str | None:
        if isinstance(value, list):
            return next(filter(None, map(self.objection, value)), None)
        shown = clip(to_text(value), 100)
        if self.allow is not None and not any(_matches(allowed, value) for allowed in self.allow):
            return phrase("bound.not_allowed", value=shown, allowed=clip(to_text(self.allow), 300))
        if self.min is None and self.max is None:
            return None
        # A `Decimal` parameter takes its number as text too, which is how a result holds one.
        if type(value) not in (int, float) and not (isinstance(value, str) and _DECIMAL.fullmatch(value)):
            return phrase("bound.not_a_number", value=shown)
        number = Decimal(str(value))
        if self.min is not None and number < Decimal(str(self.min)):
            return phrase("bound.below", value=shown, limit=f"{self.min:g}")
        if self.max is not None and number > Decimal(str(self.max)):
            return phrase("bound.above", value=shown, limit=f"{self.max:g}")
        return None


def parse_bounds(bounds: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Bound]:
    """`schema` is that of the tool's arguments."""
    for path in bounds:
        check_path("bounds", path, schema)
    try:
        return msgspec.convert(msgspec.to_builtins(dict(bounds)), dict[str, Bound])
    except msgspec.ValidationError as error:
        raise ValueError(phrase("bounds.wrong_shape", problem=error)) from None


def first_objection(
    bounds: Mapping[str, Bound], arguments: Mapping[str, Any], schema: Mapping[str, Any]
) -> str | None:
    """Why the arguments are out of bounds, if they are. A name may be a path, such as `items.quantity`."""
    for path, bound in bounds.items():
        name, *steps = path.split(".")
        values = _items([arguments.get(name)])
        fields = Fields(schema).below(name)
        for step in steps:
            # Only the schema can tell a field that was left out from one that is spelt differently.
            is_declared = step in fields.names
            fields = fields.below(step)
            if not all(isinstance(it, Mapping) and (is_declared or step in it) for it in values):
                return phrase("bound.no_field", path=path, field=step)
            default = fields.default
            values = _items([it.get(step, default) for it in values])
        if problem := bound.objection(values):
            return f"{path}: " + problem
    return None


def uses_unnamed_field(paths: Iterable[str], arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> bool:
    """Whether an object that the paths reach into has an optional field that none of them names."""

    def is_used(value: Mapping[str, Any], fields: Fields, paths: list[list[str]], is_top: bool) -> bool:
        for name, item in value.items():
            below = fields.below(name)
            further = [path[1:] for path in paths if path[0] == name]
            if further and all(further):
                objects = (it for it in _items(item) if isinstance(it, Mapping))
                if any(is_used(it, below, further, False) for it in objects):
                    return True
            elif (
                not (further or is_top) and fields.is_optional(name) and item not in (None, [], below.default)
            ):
                return True
        return False

    return is_used(arguments, Fields(schema), [path.split(".") for path in paths], True)


def fields_at(path: str, schema: Mapping[str, Any]) -> Fields:
    return reduce(Fields.below, path.split("."), Fields(schema))


def values_at(path: str, arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> list[Any]:
    """All that a dotted name reaches. A plain value that stands where an object could is taken whole."""
    values: list[Any] = [arguments]
    fields = Fields(schema)
    for step in path.split("."):
        fields = fields.below(step)
        default = fields.default
        values = _items([it.get(step, default) if isinstance(it, Mapping) else it for it in values])
    return values


def check_path(option: str, path: str, schema: Mapping[str, Any]) -> None:
    fields = Fields(schema)
    steps = path.split(".")
    for depth, step in enumerate(steps):
        is_open = fields.is_open if depth else not fields.names
        if step not in fields.names and not (step and is_open):
            what = (
                phrase("bounds.field_of", path=".".join(steps[:depth]))
                if depth
                else phrase("bounds.parameter")
            )
            hint = did_you_mean(step, fields.names) if fields.names else phrase("bounds.no_fields")
            raise ValueError(phrase("bounds.unknown_path", option=option, step=step, what=what, hint=hint))
        fields = fields.below(step)


def _items(value: Any) -> list[Any]:
    """Without nulls, and with the items of lists in their place."""
    if isinstance(value, list):
        return [found for item in value for found in _items(item)]
    return [] if value is None else [value]


def _matches(allowed: Any, value: Any) -> bool:
    if allowed == "**":
        return True
    if isinstance(allowed, str) and isinstance(value, str) and "*" in allowed:
        return ".." not in re.split(r"[/\\]", value) and _pattern(allowed).fullmatch(value) is not None
    return bool(allowed == value) and isinstance(allowed, bool) == isinstance(value, bool)


@lru_cache(maxsize=1024)
def _pattern(glob: str) -> re.Pattern[str]:
    # A star stops at separators, or "a@evil.test, b@corp.test" would pass as "*@corp.test".
    wildcards = {"**": ".*", "*": r"[^,;@/\\<>#?\r\n]*"}
    parts = re.split(r"(\*\*?)", glob)
    return re.compile("".join(wildcards.get(part) or re.escape(part) for part in parts), re.I | re.S)
