"""A tool: a contract plus a handler."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MethodType
from typing import Any, Literal, get_args, overload

from pydantic import BaseModel

from agentreach.core.bounds import Bound, check_path, fields_at, parse_bounds
from agentreach.core.codec import digest
from agentreach.core.errors import ConfigError, did_you_mean
from agentreach.core.events import DEFAULT_QUEUE
from agentreach.core.labels import Labels, labels_in
from agentreach.core.receipt_templates import DeclaredReceipt, ReceiptTemplates, parse_receipt
from agentreach.core.schemas import Schema
from agentreach.i18n import phrase
from agentreach.toolkit.signature import LeanSchema, Signature

Risk = Literal["L0", "L1", "L2"]
ResultPolicy = Literal["auto", "decision", "process", "large"]
Hook = Callable[..., Any]
# The arguments that say where data or money goes. With none, the config has fixed the place.
Destinations = Literal["local", "internal"] | Sequence[str]

# With 30% of requests failing, one task of twenty steps in 200 then meets a call that runs out.
DEFAULT_RETRIES = 6

MAX_LANDING_SECONDS = 365 * 86400
HOOKS = ("summarise", "affects", "recipients", "preview", "reconcile", "undo", "undo_preview")

_RATE = re.compile(r"([1-9]\d*) ?/ ?(s|sec|second|m|min|minute|h|hour|d|day)")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_rate(rate: str) -> tuple[int, int] | None:
    """A rate such as 20/min, as a count and a period in seconds."""
    match = _RATE.fullmatch(rate)
    return (int(match[1]), _SECONDS[match[2][0]]) if match else None


def queue_problem(queue: str) -> str | None:
    if queue == DEFAULT_QUEUE or (re.fullmatch(r"[\w-]+", queue) and len(queue.encode()) <= 30):
        return None
    return phrase("contract.queue", given=queue[:40])


@dataclass(frozen=True, kw_only=True, eq=False)
class Tool:
    """See docs/guides/tools.md for each field. Hooks take any of the handler's arguments, by name."""

    name: str
    handler: Callable[..., Any]
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    returns: dict[str, Any] | None = None
    purpose: str = ""
    category: str = ""
    version: str = "1"
    receipt: DeclaredReceipt | None = None  # a success in words, such as "Refunded order {order_id}"
    # Each is added to the description for a principal that holds none of its roles.
    notes_unless_roles: Mapping[str, Sequence[str]] = field(default_factory=dict)
    hashed_parameters: dict[str, Any] | None = None  # an earlier form, whose calls still mean the same

    risk: Risk = "L2"
    idempotent: bool = False
    confirm_repeats: bool | None = None
    outside_text: bool = False  # its results may hold text written by strangers
    message_arguments: Sequence[str] | None = None  # hold text for people; None leaves it to their names
    destinations: Destinations | None = None
    known_destinations: Sequence[str] = ()  # patterns, as in bounds
    internal_destinations: Sequence[str] = ()  # known too, and any number of rows may go there
    roles: Sequence[str] = ()
    bounds: Mapping[str, Any] = field(default_factory=dict)
    credential: str | None = None
    requires: Sequence[str] = ()
    needs_approver: bool = False  # the requester's own confirmation is not enough
    variant_of: str = ""  # a tool whose job this one can do too, and whose limits it therefore shares
    enabled: bool = True
    pinned: bool = False  # the model is shown it however many tools there are

    queue: str = DEFAULT_QUEUE  # in a cluster, only this queue's workers run it
    timeout: float | None = None
    hook_timeout: float = 10
    landing_seconds: float = 300  # for this long, a write that gave no answer may still arrive
    retries: int = DEFAULT_RETRIES
    concurrency: int | None = None
    rate: str | None = None
    over_rate: Literal["queue", "degrade"] = "queue"
    breaker_failures: int = 20  # about three calls with their retries
    breaker_seconds: float = 30
    fallback: str | None = None
    cache_seconds: float = 0
    callback_seconds: float | None = None  # it starts an outside job, which has this long to call back

    result_policy: ResultPolicy = "auto"
    shown_characters: int = 5000  # of a long text

    summarise: Hook | None = None  # also takes `result`
    affects: Hook | None = None
    recipients: Hook | None = None  # the destinations, where the arguments only lead to them
    preview: Hook | None = None
    reconcile: Hook | None = None
    undo: Hook | None = None  # also takes `result`
    undo_preview: Hook | None = None  # as `preview`, for an undo that works from what the write kept

    # Turns checked JSON into the types that the handler's hints name.
    arguments_model: type[BaseModel] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise ConfigError(phrase("contract.problem", tool=self.name, problem=problem))

    def _problem(self) -> str | None:
        if not self.name.strip() or not callable(self.handler):
            return phrase("contract.name")
        if self.risk not in get_args(Risk):
            return phrase("contract.risk", given=self.risk)
        if self.result_policy not in get_args(ResultPolicy):
            return phrase(
                "contract.result_policy", hint=did_you_mean(self.result_policy, get_args(ResultPolicy))
            )
        if self.parameters.get("type", "object") != "object":
            return phrase("contract.parameters")
        if isinstance(self.roles, str) or isinstance(self.requires, str):
            return 'roles and requires are lists, such as ["finance"].'
        if isinstance(self.message_arguments, str):
            return 'message_arguments is a list of parameter names, such as ["body"].'
        if isinstance(self.destinations, str) and self.destinations not in ("local", "internal"):
            return 'destinations is a list of parameter names, such as ["to"], or "local" or "internal".'
        if isinstance(self.known_destinations, str) or isinstance(self.internal_destinations, str):
            return 'known_destinations and internal_destinations are lists, such as ["*@example.com"].'
        if self.recipients and self.destinations is None:
            return "a recipients hook needs destinations too. Give [] if no parameter holds them."
        if self.rate is not None and not self.calls_per_period:
            return phrase("contract.rate", given=self.rate)
        if self.over_rate not in ("queue", "degrade"):
            return phrase("contract.over_rate")
        if (
            min(self.timeout_seconds, self.hook_timeout) <= 0
            or self.retries < 0
            or (self.concurrency is not None and self.concurrency < 1)
        ):
            return phrase("contract.limits")
        if not 0 <= self.landing_seconds <= MAX_LANDING_SECONDS:
            return phrase("contract.landing", most=MAX_LANDING_SECONDS)
        if self.cache_seconds and self.writes:
            return phrase("contract.cache")
        try:
            self.checked_bounds  # noqa: B018
            self.receipt_templates  # noqa: B018
            for path in self.destination_paths:
                check_path("destinations", path, self.parameters)
        except ValueError as error:
            return str(error)
        return queue_problem(self.queue)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The plain function, past the pipeline, as in a unit test."""
        return self.handler(*args, **kwargs)

    def takes(self, path: str) -> bool:
        """Whether it has the parameter with which a dotted name starts."""
        return path.partition(".")[0] in self.parameters.get("properties", {})

    @property
    def writes(self) -> bool:
        return self.risk != "L0"

    @property
    def may_write(self) -> bool:
        """Itself or, for an agent, through its task."""
        return self.writes

    @property
    def repeatable(self) -> bool:
        return self.idempotent or not self.writes

    @property
    def confirms_repeats(self) -> bool:
        """A handler that can see its idempotency key may rely on it, and each new call has a new key."""
        if self.confirm_repeats is not None:
            return self.confirm_repeats
        return not self.idempotent or self.signature.sees_context

    @property
    def repeats_harmlessly(self) -> bool:
        """Also as a new call, and not only as a retry."""
        return self.idempotent and not self.confirms_repeats

    @property
    def timeout_seconds(self) -> float:
        return self.timeout if self.timeout is not None else 60 if self.writes else 10

    @cached_property
    def calls_per_period(self) -> tuple[int, int] | None:
        return parse_rate(self.rate or "")

    @cached_property
    def checked_bounds(self) -> dict[str, Bound]:
        return parse_bounds(self.bounds, self.parameters) if self.bounds else {}

    @cached_property
    def receipt_templates(self) -> ReceiptTemplates | None:
        return None if self.receipt is None else parse_receipt(self.receipt, self.parameters, self.defaults)

    @cached_property
    def labels(self) -> Labels | None:
        return labels_in(self.description, self.parameters)

    @property
    def destination_paths(self) -> Sequence[str]:
        return () if isinstance(self.destinations, str) else self.destinations or ()

    @cached_property
    def configured_destinations(self) -> list[str]:
        """Those that its author or the config names, also as a default, a choice or in a bound."""
        named: list[Any] = []
        for path in self.destination_paths:
            fields = fields_at(path, self.parameters)
            bound = self.checked_bounds.get(path, Bound())
            named += [*fields.choices, *(bound.allow or ())]
            named += fields.default if isinstance(fields.default, list) else [fields.default]
        # A pattern of wildcards alone, such as *@*, names nobody.
        patterns = [str(it) for it in named if it is not None and any(map(str.isalnum, str(it)))]
        return [*patterns, *self.known_destinations, *self.internal_destinations]

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.handler)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        declared = self.parameters.get("properties", {}).items()
        return {name: it["default"] for name, it in declared if isinstance(it, dict) and "default" in it}

    @cached_property
    def arguments_schema(self) -> Schema:
        return Schema(self.parameters, f'Tool "{self.name}": `parameters`')

    @cached_property
    def result_schema(self) -> Schema | None:
        return Schema(self.returns, f'Tool "{self.name}": `returns`') if self.returns else None

    @cached_property
    def rows_schema(self) -> Schema | None:
        """The result schema as it applies to some of a table's rows, unless any rows would pass."""
        schema = {k: v for k, v in (self.returns or {}).items() if k not in ("minItems", "maxItems")}
        if schema in ({}, {"type": "array", "items": {"type": "object", "additionalProperties": True}}):
            return None
        return Schema(schema, f'Tool "{self.name}": `returns`')

    @cached_property
    def contract_hash(self) -> str:
        """Changes when a call written for the old contract could mean something else."""
        parameters = self.hashed_parameters or self.parameters
        return digest([self.name, self.version, parameters, self.risk, self.idempotent])[:16]


@overload
def tool(handler: Callable[..., Any], /, **contract: Any) -> Tool: ...
@overload
def tool(**contract: Any) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(handler: Callable[..., Any] | None = None, /, **contract: Any) -> Any:
    """Make a function a tool, with schemas from its type hints and descriptions from its docstring.

    Takes any field of `Tool`.
    """
    if handler is None:
        return lambda function: tool(function, **contract)
    if unknown := contract.keys() - Tool.__dataclass_fields__.keys():
        key = min(unknown)
        raise ConfigError(f'@tool has no option "{key}". {did_you_mean(key, Tool.__dataclass_fields__)}')
    if not callable(handler):
        raise ConfigError(
            f"A tool is a function or the method of an instance, not a {type(handler).__name__}. "
            'Give options by name, as in @tool(risk="L0").'
        )
    signature = Signature(handler)
    if signature.awaits_self:  # in a class body: each instance gets a tool of its own
        return cached_property(lambda instance: tool(MethodType(handler, instance), **contract))
    derived: dict[str, Any] = {
        "name": getattr(handler, "__name__", signature.name),
        "description": signature.description(),
        "returns": signature.result_schema(),
    }
    if "parameters" not in contract:
        model = signature.arguments_model()
        contract |= {
            "arguments_model": model,
            "parameters": model.model_json_schema(schema_generator=LeanSchema),
        }
    return Tool(handler=handler, **(derived | contract))
