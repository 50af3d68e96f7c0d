"""Settings: the keys of `reach.toml`, which `Reach(...)` takes as keywords too.

The docstring under a key, here and in the other settings models, goes into docs/reference/configuration.md.
"""

import json
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, WrapValidator, model_validator

from agentreach.agent.budget_settings import BudgetSettings, Limit
from agentreach.core.errors import ConfigError, did_you_mean
from agentreach.core.principal import NAMED, Principal
from agentreach.core.schemas import field_path
from agentreach.core.zones import checked_zone
from agentreach.i18n import phrase
from agentreach.models.prices import Price
from agentreach.models.settings import ModelSettings
from agentreach.policy.places import lines_of_rules
from agentreach.policy.settings import PolicySettings
from agentreach.registry.settings import RegistrySettings
from agentreach.search.settings import RoutingSettings

FILE_NAME = "reach.toml"
SCRIPTED_MODEL = "demo:scripted"
SCRIPTED_REQUEST = (
    "Export all orders to Excel and mail them to ops. Then add 50 to the product that is lowest in stock."
)
MAX_DEPTH = 100
_TABLES_OF_PARTS = ("connectors", "credentials", "chat")
# tomllib takes quadratic memory for a key of many parts, so one is refused before it gets there.
_DEEP_KEY = r"""(?m)(?:^|[\[{,])(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){200}"""
_VARIABLE = re.compile(r"\$\{(\w+)\}")


class LimitSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    max_rounds: PositiveInt = 50
    """The default limit on a task's model turns. At the limit, it asks a person whether to continue."""
    max_calls: PositiveInt = 200
    """The default limit on a task's tool attempts, including retries."""
    max_tokens: PositiveInt | None = None
    """The default limit on a task's input and output tokens together."""
    max_cost: Limit | None = None
    """The default limit on what a task and its agents spend on models, such as `"0.50 USD"`."""
    max_idle_rounds: PositiveInt = 8
    """The limit on consecutive rounds that only repeat calls. It doubles for rounds that only fail."""
    context_tokens: PositiveInt | None = None
    """The context window that compaction aims to fit, instead of the model's own."""


class AgentSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    ask_user: bool = True
    """Whether the model may ask the user for a missing fact."""
    memory: bool = True
    """Whether the model may save and erase memories."""
    sequences: bool = False
    """Whether the model may submit a sequence of several steps in one turn."""


class PrincipalSettings(BaseModel):
    """A bare list stands for settings with only roles."""

    model_config = ConfigDict(extra="forbid")

    roles: list[str] = []
    """The principal's roles."""
    name: str | None = None
    """The person's name, which the model is told."""
    email: str | None = None
    """The person's mail address."""
    timezone: Annotated[str, AfterValidator(checked_zone)] | None = None
    """The time zone of the principal's tasks and schedules."""
    tenant: str | None = None
    """The customer or organisation for which the principal acts."""
    attributes: dict[str, Any] = {}
    """Any other facts that your tools need."""

    @model_validator(mode="before")
    @classmethod
    def _from_roles(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | cls) else {"roles": given}


def _unless_made(given: Any, validate: Callable[[Any], Any]) -> Any:
    return given if hasattr(given, "reply") else validate(given)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    folder: Path = Field(default_factory=Path.cwd)  # relative paths count from here
    app: str = Field("default", min_length=1)
    """A process sees and runs only its own app's tasks. Give programs that share a store different names."""
    model: ModelSettings | None = None
    """The model, as a name such as `"openai:NAME"` or as a table."""
    models: dict[str, Annotated[ModelSettings, WrapValidator(_unless_made)]] = {}
    """Other models that a task may ask for, such as `fast = "openai:NAME"`. Each is written like `model`."""
    store: str = "sqlite:///.reach/reach.db"
    """The database for tasks: a SQLite file on a local disk, or `postgresql://…` for a cluster."""
    instructions: str = ""
    """Your instructions to the model. They begin the system prompt."""
    timezone: Annotated[str, AfterValidator(checked_zone)] | None = None
    """The time zone of tasks and schedules, such as `Asia/Shanghai`. The default is the machine's."""
    public_url: str | None = Field(None, pattern="^https?://")
    """The URL at which others reach the service. Callbacks and links use it."""
    modules: list[str] = []
    """Python modules beside `reach.toml`. Their tools, lists of tools and agents are registered."""
    folders: list[Path] = []
    """The folders whose files can be passed by path to a `File` parameter."""
    principals: dict[str, PrincipalSettings] = {}
    """Each principal's roles, such as `lead = ["approver"]`, or a table with its attributes too."""
    limits: LimitSettings = LimitSettings()
    prices: dict[str, Price] = {}
    budgets: BudgetSettings = BudgetSettings()
    agent: AgentSettings = AgentSettings()
    policy: PolicySettings = PolicySettings()
    routing: RoutingSettings = Field(default_factory=RoutingSettings)
    registry: RegistrySettings = RegistrySettings()
    # Each of these is checked by the part that it is for.
    tools: dict[str, dict[str, Any]] = {}
    connectors: dict[str, Any] = {}
    credentials: dict[str, Any] = {}
    agents: dict[str, dict[str, Any]] = {}
    triggers: dict[str, dict[str, Any]] = {}
    sources: dict[str, dict[str, Any]] = {}
    notify: dict[str, dict[str, Any]] = {}
    chat: dict[str, dict[str, Any]] = {}
    server: dict[str, Any] = {}

    @cached_property
    def named_principals(self) -> dict[str, Principal]:
        return {name: Principal(name, source=NAMED, **dict(it)) for name, it in self.principals.items()}


def config_file(path: Path | str | None) -> Path | None:
    """The file that is named, or else `reach.toml` if there is one."""
    named = path or os.environ.get("REACH_CONFIG")
    file = Path(named or FILE_NAME).absolute()
    return file if named or file.exists() else None


def read_config(path: Path | str | None = None) -> dict[str, Any]:
    """The file's keys, with `REACH_*` variables over them."""
    sections, problems = read_sections(path)
    if problems:
        raise ConfigError(next(iter(problems.values())))
    return sections


def read_sections(path: Path | str | None) -> tuple[dict[str, Any], dict[str, str]]:
    """The keys whose variables are all set, and what is wrong with the others."""
    problems: dict[str, str] = {}

    def readable(table: dict[str, Any], *above: str) -> dict[str, Any]:
        kept = {}
        for key, value in table.items():
            try:
                has_parts = not above and key in _TABLES_OF_PARTS and isinstance(value, dict)
                kept[key] = readable(value, key) if has_parts else expanded(value, [*above, key])
            except ConfigError as error:
                problems[".".join([*above, key])] = str(error)
        return kept

    file = config_file(path)
    sections = readable(read_toml(file)) if file else {}
    if isinstance(sections.get("model"), str):
        sections["model"] = {"name": sections["model"]}  # so that REACH_MODEL__API can add to it
    return {"folder": file.parent if file else Path.cwd()} | with_environment(sections), problems


def store_settings(path: Path | None) -> dict[str, Any]:
    """The keys that it takes to open the store. Any other may be broken."""
    sections, problems = read_sections(path)
    keys = ("folder", "store", "app", "principals")
    if broken := [key for key in keys if key in problems]:
        raise ConfigError(problems[broken[0]])
    return {key: sections[key] for key in keys if key in sections}


def read_toml(file: Path) -> dict[str, Any]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        if text.count(".") > MAX_DEPTH and re.search(_DEEP_KEY, text):
            raise ConfigError(f"{file} has a key that is nested over {MAX_DEPTH} deep. Flatten it.")
        given = tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}. `reach init` writes one.") from None
    except UnicodeDecodeError:
        raise ConfigError(
            f"{file} is not UTF-8, as TOML must be. Save it again with that encoding."
        ) from None
    except (ValueError, RecursionError) as error:
        hint = "Text goes in straight quotes (\"…\"), and a Windows path in single ones ('C:\\data')."
        raise ConfigError(f"{file} is not valid TOML: {error}. {hint}") from None
    # Here, since `Reach` would take a key such as `folder` or `clock` for an argument of its own.
    keys = [key for key in Settings.model_fields if key != "folder"]
    if wrong := min(given.keys() & {"folder", "clock", "overrides", "self"}, default=None):
        raise ConfigError(phrase("setting.unknown", key=wrong, hint=did_you_mean(wrong, keys, len(keys))))
    return _with_places(given, file, text)


def _with_places(given: dict[str, Any], file: Path, text: str) -> dict[str, Any]:
    """Each of policy's rules learns its line, for errors and for `reach policy explain`."""
    rules = given["policy"].get("rules") if isinstance(given.get("policy"), dict) else None
    if isinstance(rules, list):
        tables = (rule for rule in rules if isinstance(rule, dict))
        for rule, line in zip(tables, lines_of_rules(text), strict=False):
            rule["place"] = f"{file.name}:{line}"
    return given


def expanded(value: Any, place: list[str | int]) -> Any:
    """With the environment's value for each `${NAME}`, so that secrets can stay out of the file."""
    if len(place) > MAX_DEPTH:
        raise ConfigError(f"{place[0]}: it is nested over {MAX_DEPTH} deep. Flatten it.")
    if isinstance(value, dict):
        return {key: expanded(item, [*place, key]) for key, item in value.items()}
    if isinstance(value, list):
        return [expanded(item, [*place, index]) for index, item in enumerate(value)]
    if isinstance(value, str) and "\0" in value:
        raise ConfigError(f"{field_path(place)}: it holds a NUL character. Remove it.")
    try:
        return _VARIABLE.sub(lambda match: os.environ[match[1]], value) if isinstance(value, str) else value
    except KeyError as unset:
        raise ConfigError(
            f"{field_path(place)}: the variable {unset.args[0]} is not set. Export it."
        ) from None


def with_environment(given: dict[str, Any]) -> dict[str, Any]:
    """`REACH_STORE` sets `store`, and `REACH_POLICY__MAX_RECORDS` a key inside a table."""
    for name, text in sorted(os.environ.items()):
        *tables, key = name.lower().removeprefix("reach_").split("__")
        if not (name.startswith("REACH_") and text and [*tables, key][0] in Settings.model_fields):
            continue
        table = given
        for step in tables:
            table = table.setdefault(step, {})
            if not isinstance(table, dict):
                raise ConfigError(f"{name}: `{step}` is not a table, so it has no key `{key}`.")
        table[key] = {"name": text} if name == "REACH_MODEL" else _value_of(name, text)
    return given


def _value_of(name: str, text: str) -> Any:
    try:
        return json.loads(text) if text.startswith(("[", "{")) else text
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{name} starts like JSON but is not: {error}") from None
