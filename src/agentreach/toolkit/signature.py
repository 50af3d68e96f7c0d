"""What a function's signature and docstring say about it as a tool."""

import inspect
import traceback
from collections import ChainMap, abc
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from agentreach.core.errors import ConfigError
from agentreach.core.principal import Principal
from agentreach.i18n import phrase
from agentreach.toolkit.context import ToolContext
from agentreach.toolkit.dependencies import Provider, provider_for
from agentreach.toolkit.files import File
from agentreach.toolkit.frames import frame_in, with_tables
from agentreach.toolkit.table import Table

# Known even where they are imported for the type checker alone.
_OUR_TYPES = {"ToolContext": ToolContext, "Table": Table, "File": File, "Principal": Principal}
_ONE = (Annotated, Union, UnionType)
_ONE_OR_MORE = (*_ONE, list, tuple, abc.Sequence, dict, abc.Mapping)
_LAZY = (abc.Iterator, abc.Iterable, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)


class Signature:
    """A handler or hook, called with just those arguments that it names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._body = _body_of(function)
        self.name: str = getattr(self._body, "__name__", "").replace("__call__", "")
        self.is_async = any(
            inspect.iscoroutinefunction(it) or inspect.isasyncgenfunction(it)
            for it in (self._body, type(self._body).__call__)
        )
        declared = inspect.signature(function).parameters.values()
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in declared)
        # What a partial has filled in, such as a tenant or a key, is not the caller's to see or change.
        self._fixed = function.keywords if isinstance(function, partial) else {}
        self._parameters = {
            p.name: p
            for p in declared
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in self._fixed
        }
        self.awaits_self = next(iter(self._parameters), "") == "self"
        hints = _hints_of(self._body)
        self.dependencies = {
            name: _provider(provider)
            for name, parameter in self._parameters.items()
            if (provider := provider_for(hints.get(name), parameter.default))
        }
        self._parameters = {k: v for k, v in self._parameters.items() if k not in self.dependencies}
        self.frames = {name: kind for name in self._parameters if (kind := frame_in(hints.get(name)))}
        self.needs_injection = bool(self.dependencies or self.frames)
        self._hints = {name: with_tables(hint) for name, hint in hints.items()}
        self.context_name = next(iter(self._naming(ToolContext)), None)
        self.names = self._parameters.keys() - {self.context_name}
        self.tables = self._naming(Table)
        self.table_lists = {name for name in self.tables if not _mentions(self._hints[name], Table, _ONE)}
        self.files = self._naming(File)

    def _naming(self, wanted: type) -> frozenset[str]:
        return frozenset(name for name in self._parameters if _mentions(self._hints.get(name), wanted))

    @cached_property
    def sees_context(self) -> bool:
        """Itself, or through a provider of the application's."""
        providers = (
            it
            for it in self.dependencies.values()
            if inspect.getmodule(it._body) is not inspect.getmodule(provider_for)
        )
        return self.context_name is not None or any(it.sees_context for it in providers)

    @property
    def identity(self) -> Hashable:
        """Equal for one function, also where each look at a method gives a new object."""
        return self.function if inspect.ismethod(self.function) else id(self.function)

    @property
    def yields(self) -> bool:
        """Also under a decorator such as `contextmanager`."""
        body = inspect.unwrap(self._body)
        return inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body)

    def injected(self, handler: "Signature") -> tuple[dict[str, "Signature"], dict[str, str]]:
        """Its dependencies and frames. A hook gets the handler's by naming them, as it does any argument."""
        dependencies = {name: it for name, it in handler.dependencies.items() if name in self.names}
        frames = {name: it for name, it in handler.frames.items() if name in self.names - self.tables}
        return dependencies | self.dependencies, frames | self.frames

    def bind(self, arguments: Mapping[str, Any], context: ToolContext) -> Callable[..., Any]:
        named = {k: _copied(v) for k, v in arguments.items() if self.takes_any or k in self.names}
        if self.context_name:
            named[self.context_name] = context
        return partial(self.function, **named | self._fixed)

    @cached_property
    def _docstring(self) -> docstring_parser.Docstring:
        return docstring_parser.parse(inspect.getdoc(self._body) or "")

    def description(self) -> str:
        parsed = self._docstring
        returns = f"Returns: {parsed.returns.description}" if parsed.returns else ""
        return "\n".join(filter(None, [(parsed.description or "").strip(), returns]))

    def arguments_model(self) -> type[BaseModel]:
        """A model of the parameters. Fields go by alias, since a parameter may be called `json` or `_id`."""
        notes = {entry.arg_name: entry.description for entry in self._docstring.params}
        fields: dict[str, Any] = {}
        for position, (name, parameter) in enumerate(self._parameters.items()):
            if name == self.context_name:
                continue
            hint = self._hints.get(name, Any)
            if isinstance(hint, str) or parameter.kind is parameter.POSITIONAL_ONLY:
                raise ConfigError(
                    f'Parameter "{name}" of {self._body.__name__} must be passable by name, '
                    "with a type that is defined at the top level of its module."
                )
            named: FieldInfo = (
                Field(alias=name, description=notes[name]) if name in notes else Field(alias=name)
            )
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"p{position}"] = (Annotated[hint, named], default)
        config = ConfigDict(extra="allow" if self.takes_any else "forbid")
        try:
            return create_model("Arguments", __config__=config, **fields)
        except PydanticUserError as error:
            raise ConfigError(
                f"A parameter of {self._body.__name__} has a type that JSON cannot carry. Use plain types, "
                f"a dataclass or a Pydantic model. {error.message.partition('. ')[0]}."
            ) from None

    def result_schema(self) -> dict[str, Any] | None:
        hint = self._hints.get("return", Any)
        if isinstance(hint, str) or any(_mentions(hint, kind) for kind in (Table, File, bytes)):
            return None
        if get_origin(hint) in _LAZY:
            hint = list[get_args(hint)[0]]  # type: ignore[misc]
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(hint)
            return adapter.json_schema(mode="serialization", schema_generator=LeanSchema) or None
        except PydanticUserError:
            return None


def _provider(function: Provider) -> Signature:
    """It takes the context, the principal and other dependencies, but nothing that a caller wrote."""
    if not callable(function):
        raise ConfigError(phrase("dependency.not_callable", kind=type(function).__name__))
    signature = Signature(function)
    signature.name = getattr(function, "__name__", signature.name)
    unfilled = [
        it for it in signature._parameters.values() if it.default is it.empty and it.name in signature.names
    ]
    if len(unfilled) == 1 and unfilled[0].name not in signature._hints and not signature.context_name:
        signature.context_name = unfilled[0].name  # as in a lambda, which can name no type
    elif unfilled:
        raise ConfigError(phrase("dependency.unfilled", provider=signature.name, name=unfilled[0].name))
    return signature


class LeanSchema(GenerateJsonSchema):
    """Leaves out titles, which repeat the names and cost tokens in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate(self, schema: Any, mode: Any = "validation") -> dict[str, Any]:
        generated = super().generate(schema, mode)
        for part in (generated, *generated.get("$defs", {}).values()):
            part.pop("title", None)
        return generated


def _copied(value: Any) -> Any:
    """What a function does to its lists and dicts must not reach the next hook, a retry or the receipt."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return list(map(_copied, value)) if type(value) is list else value


def _body_of(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, type):  # a class that provides a dependency
        return function.__init__  # type: ignore[misc]
    is_described = inspect.isroutine(function) or hasattr(function, "__wrapped__")
    return function if is_described else type(function).__call__


def _hints_of(function: Any) -> dict[str, Any]:
    """Each hint on its own, so that one which cannot be resolved stays a string and spoils no other."""
    hints: dict[str, Any] = {}
    body = inspect.unwrap(function)
    annotations = getattr(function, "__annotations__", {})
    scope = ChainMap(_locals_around(body), getattr(body, "__globals__", {}), _OUR_TYPES)
    for name, written in annotations.items():
        if written is Any:  # nothing to resolve, which counts where a tool is made for each call
            hints[name] = written
            continue
        holder = type("Holder", (), {"__annotations__": {name: written}})
        try:
            # Kept on the function too, since its surroundings are gone when it is next looked at.
            hints[name] = annotations[name] = get_type_hints(holder, {}, scope, include_extras=True)[name]
        except NameError:
            hints[name] = str(written)
    return hints


def _locals_around(function: Any) -> dict[str, Any]:
    """Those of the function in which it was defined, while that still runs."""
    outer = getattr(function, "__qualname__", "").rpartition(".<locals>.")[0]
    if outer:
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            if frame.f_code.co_qualname == outer and frame.f_globals is getattr(
                function, "__globals__", None
            ):
                return frame.f_locals
    return {}


def _mentions(hint: Any, wanted: type, inside: tuple[Any, ...] = _ONE_OR_MORE) -> bool:
    if get_origin(hint) in inside:
        return any(_mentions(part, wanted, inside) for part in get_args(hint) if part is not NoneType)
    return isinstance(hint, type) and get_origin(hint) is None and issubclass(hint, wanted)
