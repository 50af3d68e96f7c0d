"""The grants that a schedule needs, so that its runs write with nobody there to approve."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from agentreach.core import codec
from agentreach.core.bounds import Bound, fields_at
from agentreach.core.errors import NotFound, ReachError
from agentreach.core.principal import Principal
from agentreach.core.sequences import Step
from agentreach.grounding.verbs import kinds_named
from agentreach.i18n import phrase
from agentreach.policy.grant_checks import checked_bounds, decides_all, rules_over
from agentreach.policy.rules import Rule
from agentreach.registry.registry import Registry
from agentreach.results import references
from agentreach.toolkit.tools import Tool

MAX_GRANTS = 20

Bounds = dict[str, dict[str, Any]]

_DESTINATION = re.compile(
    r"(?i)(?:.*_)?(?:to|b?cc|recipients?|channels?|groups?|chat|room|url|webhook|e?mails?|address(?:es)?|phone"
    r"|payee|account)(?:_(?:id|name)s?)?|收件人|抄送|群|群组|频道"
)
_MESSAGE = re.compile(
    r"(?i)(?:.*_)?(?:text|body|subject|title|content|message|comment|note)"
    r"|消息|正文|内容|标题"
)
_ADDRESS = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+", re.ASCII)
_PLACE = re.compile(
    r"(?i)(#[\w-]+)|\b(?:to|in|into|with(?= the [\w-]+ (?:group|channel))) "
    r"(?:the |our )?(?:group |channel )?[\"'“]?"
    r"(?!(?:the|our|group|channel|chat|me|us)\b)"
    r"([\w-]+)(?=[\"'”]?(?:[.,;]|$| (?:group|channel|chat|team|every|at|and)\b))"
    r"|(?:[到给至]|(?<=群)[和与及、]) ?[“「]?(\w+?)[”」]? ?(群|频道)"
)
_REPORT = re.compile(r"(?i)report|attach|spreadsheet|excel|csv|[日周月]报|报[表告]|附件|表格")
_BEFORE_A_VERB = (
    r"(?:^|[.,;:\n，。；：用再并]|然后|\b(?:and|then|please|use|using|call|run|with|day|morning))"
)
_WORD = re.compile(r"[a-z]{3,}|(?=([一-鿿]{2}))")


class NeededGrant(Struct, frozen=True, omit_defaults=True):
    tool: str
    bounds: dict[str, Bound]
    any_value: list[str]  # the arguments that it does not restrict
    until: datetime
    contract: str
    unnamed_destinations: tuple[str, ...] = ()


class Needs(Struct, frozen=True):
    """What a schedule would do, for the person who is asked to agree."""

    next_runs: list[datetime]
    grants: list[NeededGrant] = []
    not_granted: list[str] = []  # why some of its writes will or may wait for an approver

    @property
    def digest(self) -> str:
        """Tells whether what a person agrees to is still what they were shown."""
        return codec.digest([(it.tool, it.contract, it.bounds, it.until.date()) for it in self.grants])[:16]


def needs_of(
    wanted: Iterable[tuple[Tool, Bounds]],
    owner: Principal,
    runs: list[datetime],
    until: datetime,
    rules: Sequence[Rule],
    *,
    is_stated: bool,
) -> Needs:
    """A write that was stated, and that no grant can cover, is an error. A guessed one is only reported."""
    grants = []
    warnings = []
    for tool, bounds in wanted:
        try:
            checked = checked_bounds(tool, _with_harmless_options(tool, bounds), owner)
            deciding = rules_over(tool, checked, rules, owner.id, is_automatic=True)
        except ReachError as error:
            if is_stated:
                raise
            warnings.append(str(error))
            continue
        warnings += [
            phrase("schedule.rule_stops_some", tool=tool.name, place=it.place)
            for it in deciding
            if it.then != "run"
        ]
        # A grant would add nothing: outside text cannot steer such a tool, and it has no destination to name.
        is_fixed = tool.destinations is not None and not (tool.destination_paths or tool.recipients)
        if is_fixed and deciding and decides_all(deciding[-1], checked, owner.id, is_automatic=True):
            continue
        grant = _grant_of(tool, checked, until)
        grants.append(grant)
        warnings += [
            phrase("schedule.unnamed_destination", tool=tool.name, argument=it)
            for it in grant.unnamed_destinations
        ]
    if len(grants) > MAX_GRANTS:
        too_many = phrase("schedule.too_many_writes", limit=MAX_GRANTS)
        if is_stated:
            raise ReachError(too_many)
        return Needs(runs, [], [too_many])
    return Needs(runs, grants, warnings)


def _grant_of(tool: Tool, bounds: dict[str, Bound], until: datetime) -> NeededGrant:
    bounded = {path.partition(".")[0] for path, bound in bounds.items() if bound.allow != ("**",)}
    usable = [*tool.parameters.get("required", ()), *bounds] if bounds else _names(tool)
    free = [name for name in dict.fromkeys(usable) if name.partition(".")[0] not in bounded]
    unnamed = tuple(
        name
        for name in free
        if tool.destinations is None  # or else the rule for destinations guards it
        and _is_destination(tool, name)
        and name not in bounds
        and name not in tool.bounds
        and not fields_at(name, tool.parameters).has_only_choices
    )
    return NeededGrant(tool.name, bounds, free, until, tool.contract_hash, unnamed)


def stated(writes: Any, registry: Registry, owner: Principal) -> Iterator[tuple[Tool, Bounds]]:
    """`writes` gives each tool its fixed arguments: a value, a list of values, or a bound."""
    if not isinstance(writes, Mapping) or not all(isinstance(it, Mapping | None) for it in writes.values()):
        raise ReachError(phrase("schedule.writes_shape", example='{"send_email": {"to": "ops@example.com"}}'))
    for name, arguments in writes.items():
        tool = registry.get(name)
        if tool is None or not owner.may_use(tool.roles):
            raise NotFound(registry.no_such_tool(name, owner))
        if tool.writes:
            yield tool, {path: _bound(value) for path, value in _leaves(arguments or {}) if value is not None}


def without_wording(writes: Mapping[str, Any]) -> dict[str, Any]:
    """A model cannot know today how a later run will word its message."""
    return {
        tool: {
            name: it for name, it in arguments.items() if not _MESSAGE.fullmatch(name) or isinstance(it, dict)
        }
        if isinstance(arguments, dict)
        else arguments
        for tool, arguments in writes.items()
    }


def of_steps(steps: Sequence[Step], registry: Registry) -> Iterator[tuple[Tool, Bounds]]:
    """Each write of a sequence, held to the values that its steps spell out."""
    for name in dict.fromkeys(step.tool_name for step in steps):
        tool = registry.get(name)
        if tool is None or not tool.writes:
            continue
        calls = [dict(_leaves(step.parameters)) for step in steps if step.tool_name == name]
        bounds: Bounds = {}
        for path in dict.fromkeys(path for call in calls for path in call):
            given = [call.get(path, fields_at(path, tool.parameters).default) for call in calls]
            values = [it for value in given for it in _listed(value) if it is not None]
            if all(map(_is_literal, values)) and not _MESSAGE.fullmatch(path.rpartition(".")[2]):
                bounds |= {path: {"allow": list(dict.fromkeys(values))}} if values else {}
            elif not _is_destination(tool, path) and path not in tool.parameters.get("required", ()):
                bounds[path] = {"allow": ["**"]}
        yield tool, bounds


def of_words(task: str, tools: Iterable[Tool]) -> Iterator[tuple[Tool, Bounds]]:
    """A cautious guess for when nobody has stated the writes: the tools that it names, and one that sends."""
    writes = [tool for tool in tools if tool.writes]
    words = _words(task)
    chosen = [tool for tool in writes if _is_asked_for(tool, task, words)]
    kinds = {
        "send": "send" in kinds_named(task) or re.search(r"(?i)发(?![货票现生布放起])|\bshare\b", task),
        "export": re.search("(?i)export|导出", task),
    }
    for kind in filter(kinds.get, kinds):
        able = [it for it in writes if _is_of_kind(it, kind)]
        if able and not set(able) & set(chosen):
            best = max(able, key=lambda tool: _likeness(tool, task, words))
            chosen += [it for it in able if it is best or _posts_to_one_of(it, _places_in(task))]
    # Only the run knows whether its report goes as a file, and in which format.
    may_attach = _REPORT.search(task) and any("attachments" in _names(it) for it in chosen)
    if may_attach or kinds["export"]:
        chosen += [it for it in writes if _is_local_export(it) and it not in chosen]
    for tool in chosen:
        yield tool, _destinations_in(task, tool)


def _is_of_kind(tool: Tool, kind: str) -> bool:
    return kind in kinds_named(f"{tool.name} {re.split('[.。]', tool.description)[0]}")


def _is_local_export(tool: Tool) -> bool:
    is_export = tool.category == "export" or "export" in _words(tool.name)
    return tool.risk == "L1" and tool.destinations == "local" and is_export


def _posts_to_one_of(tool: Tool, places: list[str]) -> bool:
    """Each chat group has its own tool, whose description names the group."""
    is_fixed = tool.destinations is not None and not tool.destination_paths
    return is_fixed and any(it.endswith("群") and it in tool.description for it in places)


def _places_in(task: str) -> list[str]:
    places = []
    for tag, name, chinese, suffix in _PLACE.findall(task):
        places += [tag, tag[1:]] if tag else [name] if name else [chinese, chinese + suffix]
    return places


def _is_asked_for(tool: Tool, task: str, words: set[str]) -> bool:
    """A report on refund totals names a tool without asking for it, so a risky tool must be the verb."""
    parts = _words(tool.name)
    is_named = len(parts) > 1 and parts <= words
    if tool.risk != "L2" and (is_named or ("_" in tool.name and tool.name in task.split())):
        return True
    verb = tool.name.partition("_")[0] if is_named else tool.name
    return re.search(rf"(?ia){_BEFORE_A_VERB}\s*`?{re.escape(verb)}(?![a-z0-9])", task) is not None


def _likeness(tool: Tool, task: str, words: set[str]) -> tuple[bool, int]:
    is_for_mail = re.search("(?i)mail|邮件", tool.name + tool.description[:40]) is not None
    asks_for_mail = bool(_ADDRESS.search(task) or re.search("(?i)mail|邮", task))
    shared = 3 * len(words & _words(tool.name)) + len(words & _words(tool.description))
    return is_for_mail == asks_for_mail, shared


def _destinations_in(task: str, tool: Tool) -> Bounds:
    bounds: Bounds = {}
    required = tool.parameters.get("required", ())
    for name in tool.destination_paths or _names(tool):
        fields = fields_at(name, tool.parameters)
        if _is_destination(tool, name) and (
            name in required or fields.default or name.split(".")[-1] == "to"
        ):
            found = _ADDRESS.findall(task) or _places_in(task)
            if fields.has_only_choices:
                found = [it for it in fields.choices if str(it) in task]
            if found := found or _listed(fields.default or []):
                bounds[name] = {"allow": list(dict.fromkeys(found))}
    return bounds


def _with_harmless_options(tool: Tool, bounds: Bounds) -> Bounds:
    """A grant with bounds covers only the optional arguments that it names, and a report has attachments."""
    if not bounds and tool.destinations is not None:  # the rule for destinations guards it
        return bounds
    options = [name for name in _names(tool) if name not in tool.parameters.get("required", ())]
    named = {path.partition(".")[0] for path in bounds}
    if not bounds:  # which would cover every optional destination too
        bounds = {
            name: {"allow": [it for it in _listed(tool.defaults.get(name)) if it is not None]}
            for name in options
            if _is_destination(tool, name)
        }
        named = set(bounds)
    free = [name for name in options if name not in named and not _is_destination(tool, name)]
    return bounds and bounds | {name: {"allow": ["**"]} for name in free}


def _is_destination(tool: Tool, path: str) -> bool:
    """Or holds one. Where the tool declares none, the argument's name decides."""
    if tool.destinations is not None:
        return any(f"{it}.".startswith(f"{path}.") for it in tool.destination_paths)
    return _DESTINATION.fullmatch(path.rpartition(".")[2]) is not None


def _names(tool: Tool) -> list[str]:
    return list(tool.parameters.get("properties", ()))


def _words(text: str) -> set[str]:
    """English words without their plural, and pairs of Chinese characters."""
    return {it[1] or it[0].removesuffix("s") for it in _WORD.finditer(text.lower())} - {"the", "and", "for"}


def _is_bound(value: Any) -> bool:
    return isinstance(value, Mapping) and value.keys() <= {"min", "max", "allow"}


def _bound(value: Any) -> dict[str, Any]:
    return dict(value) if _is_bound(value) else {"allow": _listed(value)}


def _leaves(arguments: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in arguments.items():
        if isinstance(value, Mapping) and not _is_bound(value):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _is_literal(value: Any) -> bool:
    return not isinstance(value, dict | list) and not references.mentioned(str(value))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
