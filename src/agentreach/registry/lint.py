"""What makes a tool hard for a model to choose or to call."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, get_args

from msgspec import Struct

from agentreach.core.errors import ConfigError
from agentreach.i18n import phrase
from agentreach.registry import wording
from agentreach.registry.links import links_of
from agentreach.registry.registry import Registry
from agentreach.registry.versions import ToolVersions
from agentreach.toolkit.tools import Tool

_MAX_CHARACTERS = 10_000  # read of one description

_Found = Iterator[tuple[str, str, str]]  # the rule, the problem and its fix


class Finding(Struct, frozen=True):
    tool: str
    version: str
    rule: str
    problem: str
    fix: str


def lint(
    registry: Registry,
    connectors: Mapping[str, Any],
    alike: Iterable[tuple[Tool, Tool]] = (),
    tools: Sequence[Tool] | None = None,
) -> list[Finding]:
    """Of every version of `tools`, or of all, in their order."""
    prefixes = [table.get("prefix", "") for table in connectors.values() if isinstance(table, dict)]
    namespaces = [*connectors, *prefixes]  # which may stand before a name's verb
    places = {tool.name: place for place, tool in enumerate(registry.tools if tools is None else tools)}
    found = [
        Finding(tool.name, version, *finding)
        for name in places
        for version, tool in _worth_checking(registry.versions_of(name)).items()
        for check in (_words(tool, namespaces), _schemas(tool), _links(tool, registry))
        for finding in check
    ]
    for managed in filter(None, map(registry.managed.get, places)):
        found += [
            Finding(managed.name, managed.rollout.stable, "overtaken", *it) for it in managed.conflicts()
        ]
    found += [Finding(one.name, one.version, *it) for one, other in alike for it in _confusion(one, other)]
    return sorted(found, key=lambda finding: places[finding.tool])


def _worth_checking(managed: ToolVersions) -> dict[str, Tool]:
    """Of the versions that differ only in their descriptions, those that take tasks."""
    serving = (managed.rollout.stable, managed.rollout.candidate)
    return {
        version: tool
        for version, tool in managed.versions.items()
        if version in serving or (version in managed.originals and version != managed.stable.version)
    }


def _words(tool: Tool, namespaces: Collection[str]) -> _Found:
    description = tool.description[:_MAX_CHARACTERS]
    if not wording.starts_with_verb(tool.name, [*namespaces, tool.category]):
        yield "verb", phrase("lint.no_verb"), phrase("lint.no_verb.fix")
    if not wording.says_when(description):
        yield "when", phrase("lint.no_when"), phrase("lint.no_when.fix")
    if not wording.says_when_not(description):
        yield "when_not", phrase("lint.no_when_not"), phrase("lint.no_when_not.fix")
    if not tool.purpose.strip():
        yield "purpose", phrase("lint.no_purpose"), phrase("lint.no_purpose.fix")


def _schemas(tool: Tool) -> _Found:
    try:
        tool.arguments_schema, tool.result_schema  # noqa: B018
    except ConfigError as error:
        yield "schema", str(error), phrase("lint.bad_schema.fix")
        return
    if not tool.returns and not _returns_a_kind(tool):
        yield "returns", phrase("lint.no_returns"), phrase("lint.no_returns.fix")
    for name, schema in _properties(tool.parameters):
        description = str(schema.get("description", ""))[:_MAX_CHARACTERS]
        if not description.strip():
            yield "parameter", phrase("lint.undescribed", name=name), phrase("lint.undescribed.fix")
        if _is_free_text(schema) and wording.names_a_choice(name, description):
            yield "enum", phrase("lint.free_text", name=name), phrase("lint.free_text.fix")


def _returns_a_kind(tool: Tool) -> bool:
    """A table, a file and bytes have no JSON Schema, yet their type says what comes back."""
    hint = getattr(tool.handler, "__annotations__", {}).get("return")
    return any(getattr(it, "__name__", it) in ("Table", "File", "bytes") for it in (hint, *get_args(hint)))


def _properties(root: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """At any depth, each with its path."""
    definitions = root.get("$defs", {})
    pending: list[tuple[str, Any]] = [("", root), *((f"{name}.", it) for name, it in definitions.items())]
    for path, schema in pending:
        if not isinstance(schema, dict):
            continue
        pending += [(path, inner) for inner in (schema.get("items"), *schema.get("anyOf", ()))]
        for name, inner in schema.get("properties", {}).items():
            inner = inner if isinstance(inner, dict) else {}
            named = definitions.get(inner.get("$ref", "").removeprefix("#/$defs/"))
            yield path + name, (named if isinstance(named, dict) else {}) | inner
            pending.append((f"{path}{name}.", inner))


def _is_free_text(schema: Any) -> bool:
    if not isinstance(schema, dict) or schema.keys() & {"enum", "const", "pattern", "format"}:
        return False
    kinds = schema.get("type", [])
    return "string" in kinds or any(map(_is_free_text, schema.get("anyOf", ())))


def _links(tool: Tool, registry: Registry) -> _Found:
    for link in links_of([tool] if tool.enabled else []):
        target = registry.get(link.target)
        if target is None or not target.enabled:
            problem = phrase(
                "lint.link_disabled" if target else "lint.link_gone", link=link.kind, target=link.target
            )
            yield "link", problem, phrase("lint.link.fix")


def _confusion(one: Tool, other: Tool) -> _Found:
    told_apart = one.name in other.description and other.name in one.description
    if one.enabled and other.enabled and not told_apart:
        fix = phrase("lint.confusable.fix", other=other.name)
        yield "confusable", phrase("lint.confusable", other=other.name), fix
