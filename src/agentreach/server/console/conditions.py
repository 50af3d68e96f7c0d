"""Fields for a grant's bounds or a rule's conditions, made from a tool's parameters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from agentreach.core.bounds import Fields
from agentreach.core.errors import ReachError
from agentreach.core.labels import Names
from agentreach.i18n import phrase
from agentreach.server.console.fields import read_lines, read_number
from agentreach.text import conditions as words

MAX_DEPTH = 3
MAX_SUBJECTS = 60
MAX_CHOICES = 20  # more are typed, and not ticked

_LIMITS = ("min", "above", "max", "below")


@dataclass(frozen=True)
class Subject:
    """An argument, or a field inside one."""

    path: str
    help: str
    is_optional: bool
    is_number: bool
    is_text: bool
    choices: list[Any]

    def label(self, names: Names | None = None) -> str:
        return words.argument(self.path, names)

    def key(self, control: str | int) -> str:
        return f"{control}:{self.path}"


def subjects_of(parameters: Mapping[str, Any]) -> list[Subject]:
    return list(islice(_below(Fields(parameters), ()), MAX_SUBJECTS))


def bounds_from(form: Mapping[str, str], subjects: list[Subject]) -> dict[str, Any]:
    """An empty bound admits any value of an optional argument, which a grant otherwise leaves unused."""
    typed = {it.path: _typed(form, it) for it in subjects}
    return {it.path: typed[it.path] for it in subjects if typed[it.path] or form.get(it.key("any"))}


def when_from(form: Mapping[str, str], subjects: list[Subject]) -> dict[str, Any]:
    typed = {it.path: _typed(form, it) for it in subjects}
    return {path: _as_condition(it) for path, it in typed.items() if it}


def _as_condition(typed: dict[str, Any]) -> Any:
    """A rule takes the values that it applies to as a list, with nothing beside them."""
    if "allow" in typed and len(typed) > 1:
        raise ReachError(phrase("form.one_of_or_none_of"))
    return typed.get("allow", typed)


def _typed(form: Mapping[str, str], subject: Subject) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key in _LIMITS:
        if text := form.get(subject.key(key), "").strip():
            found[key] = read_number(text, subject.label())
    for key in ("allow", "not"):
        if lines := form.get(subject.key(key), "").strip():
            found[key] = read_lines(lines)
    if ticked := [it for place, it in enumerate(subject.choices) if form.get(subject.key(place))]:
        found["allow"] = ticked
    return found


def _below(fields: Fields, above: tuple[str, ...]) -> Iterator[Subject]:
    for name in fields.names:
        inner = fields.below(name)
        path = (*above, name)
        if inner.names and len(path) < MAX_DEPTH:
            yield from _below(inner, path)
            continue
        choices = (
            [True, False] if inner.types == {"boolean"} else inner.choices if inner.has_only_choices else []
        )
        choices = [it for it in choices if it is not None]
        yield Subject(
            ".".join(path),
            help=str(next(iter(inner.values_of("description")), "")),
            is_optional=fields.is_optional(name),
            is_number=not inner.types.isdisjoint(("number", "integer")),
            is_text="string" in inner.types,
            choices=choices if len(choices) <= MAX_CHOICES else [],
        )
