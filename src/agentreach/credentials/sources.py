"""Where a credential comes from: the types of a `[credentials.NAME]` table."""

import asyncio
import inspect
import os
import traceback
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import ImportString, SecretStr, field_validator

from agentreach.core.errors import ConfigError, ToolError, did_you_mean
from agentreach.core.principal import Principal
from agentreach.core.user_code import UserCode, call_contained
from agentreach.core.validation import validated
from agentreach.credentials.base import MAX_CHARACTERS, CredentialSource, usable
from agentreach.credentials.clouds import BedrockSource, GoogleSource
from agentreach.credentials.oauth import OAuthSource, UserSource
from agentreach.credentials.token_store import Keeper
from agentreach.i18n import phrase
from agentreach.toolkit.connector import ConfigPath

FUNCTION_SECONDS = 10


class _StaticSource(CredentialSource):
    """Read at each call, so that a rotated secret is used at once."""

    @abstractmethod
    def read(self) -> str: ...

    @property
    @abstractmethod
    def origin(self) -> str: ...

    def secrets(self) -> Iterator[str]:
        with suppress(ToolError):  # a call that needs it will say so
            yield self.read()

    def acts_as(self, requester: Principal) -> str:
        return f"the service account whose secret is in the {self.origin}"

    async def fetch(self, keeper: Keeper, requester: Principal) -> str:
        return self.read()

    async def check(self, keeper: Keeper) -> str:
        self.read()
        return f"found in the {self.origin}"


class EnvSource(_StaticSource):
    variable: str
    """The name of the environment variable that holds the secret."""

    @field_validator("variable")
    @classmethod
    def _check_name(cls, variable: str) -> str:
        # Written as "${CRM_TOKEN}", it would be the secret itself, and our messages would show it.
        is_a_value = variable not in os.environ and variable in os.environ.values()
        if is_a_value or not variable.isidentifier():
            raise ValueError('give the name of the variable, with no "$", as in variable = "CRM_TOKEN".')
        return variable

    @property
    def origin(self) -> str:
        return f"variable {self.variable}"

    def read(self) -> str:
        if self.variable not in os.environ:
            raise ToolError(phrase("credential.not_set", name=self.variable))
        return usable(os.environ[self.variable], phrase("credential.the_variable", name=self.variable))


class FileSource(_StaticSource):
    path: ConfigPath
    """A UTF-8 file that holds only the secret. It is read at each call."""

    @property
    def origin(self) -> str:
        return f"file {self.path}"

    def read(self) -> str:
        try:
            with self.path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
                return usable(file.read(2 * MAX_CHARACTERS), phrase("credential.the_file", path=self.path))
        except OSError as error:
            raise ToolError(phrase("credential.unreadable", path=self.path, problem=error.strerror)) from None


class FunctionSource(CredentialSource):
    """It takes the requester, or nothing if it stands for a service."""

    function: ImportString[Callable[..., Any]]
    """A function that returns the secret, as `module:name`. It can take the requester as an argument."""

    @cached_property
    def _takes_requester(self) -> bool:
        return bool(inspect.signature(self.function).parameters)

    @property
    def _name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def acts_as(self, requester: Principal) -> str:
        return f'the account of "{requester.id}"' if self._takes_requester else "a service account"

    async def fetch(self, keeper: Keeper, requester: Principal) -> str:
        try:
            async with asyncio.timeout(FUNCTION_SECONDS):
                with UserCode():
                    value = await self._call(*[requester] if self._takes_requester else [])
        except ToolError:
            raise
        except TimeoutError:
            raise ToolError(phrase("credential.function_late", function=self._name), retryable=True) from None
        except Exception as error:  # its text may hold a secret that we have never seen
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}, line {frame.lineno}"
            raise ToolError(
                phrase(
                    "credential.function_raised", function=self._name, error=type(error).__name__, place=place
                ),
                retryable=isinstance(error, ConnectionError),
            ) from None
        value = value.get_secret_value() if isinstance(value, SecretStr) else value
        if not isinstance(value, str):
            given = (
                phrase("credential.nothing")
                if value is None
                else phrase("credential.of_type", kind=type(value).__name__)
            )
            raise ToolError(
                phrase("credential.gave_no_text", function=self._name, given=given, user=requester.id)
            )
        return value

    async def check(self, keeper: Keeper) -> str:
        if self._takes_requester:
            return f"from {self._name} for each requester, so not tried"
        usable(await self.fetch(keeper, Principal("")), f"What {self._name} gave")
        return f"given by {self._name}"

    async def _call(self, *arguments: Principal) -> Any:
        bound = partial(self.function, *arguments)
        if inspect.iscoroutinefunction(self.function):
            return await bound()
        value = await asyncio.to_thread(call_contained, bound)
        return await value if inspect.isawaitable(value) else value


_TYPES: dict[str, type[CredentialSource]] = {
    "env": EnvSource,
    "file": FileSource,
    "oauth2": OAuthSource,
    "user": UserSource,
    "function": FunctionSource,
    "google": GoogleSource,
    "bedrock": BedrockSource,
}


def source_from(given: Any, where: str, folder: Path) -> CredentialSource:
    """`given` is a table of settings, or a function. Errors never repeat it: it may be a secret."""
    if callable(given):
        return FunctionSource(function=given)
    if not isinstance(given, Mapping):
        raise ConfigError(f'{where}: give a table, such as {{type = "env", variable = "CRM_TOKEN"}}.')
    keys = dict(given)
    kind = str(keys.pop("type", ""))
    if kind not in _TYPES:
        problem = "there is no such type" if kind else "this key is required"
        raise ConfigError(f"{where}.type: {problem}. {did_you_mean(kind, _TYPES)}")
    return validated(_TYPES[kind], keys, where, folder=folder)
