"""Checking settings, with messages that name the key and the fix."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from agentreach.core.errors import ConfigError, did_you_mean
from agentreach.core.problems import model_problem
from agentreach.core.schemas import at_field, field_path
from agentreach.i18n import joined, phrase

M = TypeVar("M", bound=BaseModel)


def validated(model: type[M], given: Any, *where: str, folder: Path | None = None) -> M:
    """Raises a ConfigError that names each wrong key, from `where` down, and its fix."""
    try:
        return model.model_validate(given, context={"folder": folder or Path.cwd()})
    except ValidationError as error:
        raise ConfigError(
            joined([_explained(model, where, problem) for problem in error.errors()[:10]], "\n")
        ) from None


def _explained(model: type[BaseModel], where: tuple[str, ...], problem: Mapping[str, Any]) -> str:
    place = problem["loc"]
    key = field_path([*where, *place])
    if problem["type"] == "extra_forbidden":
        return phrase(
            "setting.unknown", key=key, hint=did_you_mean(str(place[-1]), _keys_at(model, place[:-1]), 20)
        )
    if problem["type"] == "missing":
        return phrase("setting.required", key=key)
    if problem["type"] == "value_error" and "error" in problem.get("ctx", {}):  # a validator's own words
        return at_field([*where, *place], str(problem["ctx"]["error"]))
    return at_field(
        [*where, *place], model_problem(problem, problem["msg"].replace("Input should", "it should"))
    )


def _keys_at(model: type[BaseModel], place: tuple[Any, ...]) -> list[str]:
    for step in place:
        hint = model.model_fields[step].annotation if step in model.model_fields else None
        models = [
            kind for kind in (hint, *get_args(hint)) if isinstance(kind, type) and issubclass(kind, BaseModel)
        ]
        model = models[0] if models else model
    return list(model.model_fields)
