"""Parameters that the application fills in, and that no caller can see or set."""

from collections.abc import Callable
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from agentreach.core import codec
from agentreach.core.errors import ToolError
from agentreach.core.principal import Principal
from agentreach.core.schemas import field_path
from agentreach.i18n import phrase
from agentreach.toolkit.context import ToolContext

Provider = Callable[..., Any]


@dataclass(frozen=True)
class Depends:
    """Marks a parameter that `provider` fills in: `db: Annotated[Session, Depends(open_session)]`.

    With no provider, the parameter is the task's `deps`, as the type that it names.
    """

    provider: Provider | None = None


def provider_for(hint: Any, default: Any) -> Provider | None:
    """None for a parameter that is the caller's to give."""
    hint = getattr(hint, "__value__", hint)  # behind a `type` statement
    for mark in (default, *_marks_in(hint)):
        # FastAPI's is easily imported in its place, and must not leave the parameter to the model.
        if any(kind.__name__ == "Depends" for kind in type(mark).__mro__):
            provider = mark.provider if isinstance(mark, Depends) else mark.dependency
            return provider or _stored_as(hint)
    return _principal if hint in (Principal, Principal | None) else None


def _marks_in(hint: Any) -> list[Any]:
    hint = getattr(hint, "__value__", hint)
    if get_origin(hint) not in (Annotated, Union, UnionType):
        return []
    return [mark for part in get_args(hint) for mark in (part, *_marks_in(part))]


def _principal(context: ToolContext) -> Principal:
    return context.principal


def _stored_as(hint: Any) -> Provider:
    adapter: TypeAdapter[Any] = TypeAdapter(hint)

    def deps(context: ToolContext) -> Any:
        try:
            return adapter.validate_json(codec.encode(context.deps))
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{field_path(['deps', *first['loc']])}: {first['msg']}"
            raise ToolError(
                phrase("dependency.wrong_deps", problem=problem), code="dependency_failed"
            ) from None

    return deps
