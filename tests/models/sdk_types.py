"""Holds JSON to the official SDKs' request types, unknown fields included."""

from collections.abc import Iterable
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def misfit(value, kind, path="body"):
    """Where and why the value does not fit the type, or None."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, Annotated):
        return misfit(value, arguments[0], path)
    if hasattr(kind, "__value__"):
        return misfit(value, kind.__value__, path)
    if origin in (Union, UnionType):
        found = []
        for option in arguments:
            if not (problem := misfit(value, option, path)):
                return None
            found.append(problem)
        return max(found, key=lambda problem: len(problem.split()[0]))
    if is_typeddict(kind) and isinstance(value, dict):
        return _misfit_of_fields(value, _fields(kind), path)
    if origin is dict and isinstance(value, dict):
        return _first(misfit(item, arguments[1], f"{path}.{name}") for name, item in value.items())
    if origin in (list, Iterable) or "Sequence" in getattr(origin, "__name__", ""):
        if not isinstance(value, list):
            return f"{path} is not a list"
        return _first(misfit(item, arguments[0], f"{path}[{at}]") for at, item in enumerate(value))
    if origin is Literal:
        fits = value in arguments
    else:
        fits = kind in (Any, object) or type(value) is kind or (kind is float and type(value) is int)
    return None if fits else f"{path} is not {kind}"


def _misfit_of_fields(value, fields, path):
    if unknown := value.keys() - fields.keys():
        return f"{path} has unknown fields {sorted(unknown)}"
    if missing := [
        name for name, kind in fields.items() if get_origin(kind) is Required and name not in value
    ]:
        return f"{path} lacks {missing}"
    return _first(misfit(item, fields[name], f"{path}.{name}") for name, item in value.items())


def _first(problems):
    return next(filter(None, problems), None)
