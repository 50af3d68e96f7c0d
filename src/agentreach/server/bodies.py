"""What requests hold. None names a principal, a role or a trigger for itself: the token says who asks."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self, cast

from fastapi import Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, model_validator

from agentreach.api.types import MAX_FILES, MAX_NAME_CHARACTERS, TaskOptions, unlisted_model
from agentreach.core import codec
from agentreach.core.errors import ReachError, did_you_mean
from agentreach.core.money import amounts_in
from agentreach.core.principal import Origin, Principal
from agentreach.core.sequences import MAX_STEPS
from agentreach.i18n import phrase
from agentreach.server.dependencies import service_of

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARACTERS)]
Count = Annotated[int, Field(gt=0, lt=2**53)]

# Described by hand: as a FastAPI parameter, one header takes a fifth of this layer's time for a call.
TAKES_KEY = {
    "parameters": [
        {
            "name": "Idempotency-Key",
            "in": "header",
            "description": "The same request with the same key starts no second task.",
            "schema": {"type": "string", "maxLength": MAX_NAME_CHARACTERS},
        }
    ]
}
Cursor = Annotated[str | None, Query(max_length=1000, description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _has_known_fields(cls, given: Any) -> Any:
        unknown = [name for name in given if name not in cls.model_fields] if isinstance(given, dict) else []
        if unknown:
            hint = did_you_mean(unknown[0], cls.model_fields, 20)
            raise ValueError(f'there is no field "{unknown[0][:60]}". {hint}')
        return given


class Options(Body):
    session: Name | None = Field(None, description="Tasks of one session share history and handles.")
    dry_run: bool = Field(False, description="Reads run; writes are only rehearsed.")
    origin: Origin = Field("user", description='With "automatic", an approver must approve each write.')
    outside_text: bool = Field(False, description="The request holds text that a stranger wrote.")
    by_model: bool = Field(False, description="A model wrote the request, so it names no destination.")
    timezone: str | None = Field(
        None, description="Such as `Asia/Shanghai`. The default is the principal's, or the server's."
    )
    webhook: str | None = Field(None, description="A URL that gets the task when it has ended.")

    def options(self, request: Request, who: Principal) -> TaskOptions:
        given = {name: value for name, value in self.__dict__.items() if name in TaskOptions.__annotations__}
        given["principal"] = who
        given["idempotency_key"] = request.headers.get("idempotency-key")
        return cast(TaskOptions, {name: value for name, value in given.items() if value is not None})


class EarlierMessage(Body):
    role: Literal["user", "assistant"]
    content: str


class NewTask(Options):
    task: str = Field(description="What should be done.")
    output: dict[str, Any] | None = Field(None, description="A JSON Schema that `result` must fit.")
    data: Any = Field(
        None, description="Data for the task. The model gets it as a result, not as instructions."
    )
    agent: Name | None = Field(None, description="The agent that takes the task, in place of the main one.")
    tool_choice: Name | None = Field(None, description="The tool that the model must call first.")
    instructions: str | None = Field(None, description="They follow the server's own instructions.")
    model: Name | None = Field(None, description="One of the names in the server's `[models]`.")
    history: list[EarlierMessage] | None = Field(None, description="The conversation so far, oldest first.")
    max_rounds: Count | None = None
    max_calls: Count | None = None
    max_tokens: Count | None = None
    max_cost: str | float | None = Field(None, description='A budget for the task, such as "0.50 USD".')

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"task": "How many orders came in last week?"}]}
    )

    def options(self, request: Request, who: Principal) -> TaskOptions:
        service = service_of(request)
        usual = service.reach.settings.limits
        server = service.settings
        if self.model is not None and self.model not in (listed := service.reach.settings.models):
            raise ReachError(unlisted_model(self.model, listed))
        for name, asked, most in (
            ("max_rounds", self.max_rounds, max(server.max_rounds, usual.max_rounds)),
            ("max_calls", self.max_calls, max(server.max_calls, usual.max_calls)),
            ("max_tokens", self.max_tokens, usual.max_tokens),
        ):
            if asked and most and asked > most:
                raise ReachError(f"`{name}` may be at most {most} on this server. Ask for less.")
        if self.max_cost is not None and usual.max_cost:
            _check_within(self.max_cost, usual.max_cost)
        return super().options(request, who)


class NewTaskForm(NewTask):
    """The same as the fields of a form. One that holds no text is written as JSON."""

    @classmethod
    def of(cls, fields: dict[str, str]) -> Self:
        given = {name: cls._value(name, text) for name, text in fields.items() if text}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise RequestValidationError(
                [it | {"loc": ("form", *it["loc"])} for it in error.errors()]
            ) from None

    @classmethod
    def described(cls) -> dict[str, Any]:
        """For the OpenAPI document. FastAPI would read the whole form before it checks any limit."""
        schema = NewTask.model_json_schema(ref_template="#/components/schemas/{model}")
        files = {"type": "array", "items": {"type": "string", "format": "binary"}, "maxItems": MAX_FILES}
        form = {"type": "object", "properties": {"files": files} | schema["properties"], "required": ["task"]}
        return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}}}

    @staticmethod
    def _value(name: str, text: str) -> Any:
        if name == "files":
            raise ReachError(phrase("upload.is_text"))
        try:
            return codec.decode(codec.check_nesting(text.encode())) if name in _JSON_FIELDS else text
        except (ValueError, RecursionError) as error:
            raise ReachError(phrase("upload.field_not_json", name=name, error=error)) from None


_JSON_FIELDS = {
    *("dry_run", "outside_text", "by_model", "output", "data", "history"),
    *("max_rounds", "max_calls", "max_tokens"),
}


def _check_within(asked: str | float, most: str) -> None:
    with suppress(ValueError):  # the intake says what is wrong with it
        if any(amount > amounts_in(most).get(currency, 0) for currency, amount in amounts_in(asked).items()):
            raise ReachError(f"`max_cost` may be at most {most} on this server. Ask for less.")


class DirectCall(Options):
    tool: Name
    args: dict[str, Any] = {}

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"tool": "query_orders", "args": {"region": "East"}}]}
    )


class NewStep(Body):
    action: Literal["call_tool"] = "call_tool"
    tool_name: Name
    parameters: dict[str, Any] = {}


class NewSequence(Options):
    steps: list[NewStep] = Field(min_length=1, max_length=MAX_STEPS)


class SequenceRun(Options):
    parameters: dict[str, Any] = {}


class SequenceToSave(Body):
    name: Name
    task_id: Name
    parameters: dict[str, Any] = Field({}, description="A name for each value of the task that may vary.")


class Decision(Body):
    decision: Name = Field(description="One of the wait's `decisions`.")
    value: Any = None
    seen: Name | None = Field(None, description="The call's `seen`, if you decide on its card.")


class CardDecision(Body):
    decision: Literal["approve", "deny"]
    calls: dict[Name, Name | None] = Field(min_length=1, description="Each call's `seen`, by its wait's id.")
    leave_out: list[Name] = Field(
        [], description="The ids of the waits to deny, while the rest are approved."
    )
    reason: str | None = Field(None, description="What the model is told of the calls that are denied.")


class UndoOptions(Body):
    dry_run: bool = False


class NewGrant(Body):
    tool: Name
    until: AwareDatetime = Field(strict=False)
    trigger: Name | None = None
    principal: Name | None = Field(None, description="Whose tasks it is for.")
    bounds: dict[str, Any] = Field({}, description="For each argument: `min`, `max` or `allow`.")
