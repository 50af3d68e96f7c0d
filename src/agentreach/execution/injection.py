"""One call of a handler or a hook that takes dependencies or frames: made before it, and closed after it.

A plain provider runs where the function runs, in its thread or on the loop, since a connection often
belongs to the thread that opened it.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from agentreach.core.errors import ToolError
from agentreach.execution import threads
from agentreach.execution.error_kinds import code_for
from agentreach.i18n import phrase
from agentreach.toolkit.context import ToolContext
from agentreach.toolkit.frames import with_frames
from agentreach.toolkit.signature import Signature

T = TypeVar("T")
Bound = Callable[[], Any]


@dataclass
class Injection:
    _signature: Signature
    _dependencies: Mapping[str, Signature]
    _frames: Mapping[str, str]
    _arguments: Mapping[str, Any]
    _context: ToolContext
    _providers_context: ToolContext
    is_closing: bool = False
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    _made: dict[Any, Any] = field(default_factory=dict)  # by provider, so that each runs once

    def run_sync(self, work: Callable[[Bound], T], has_returned: Callable[[], bool] = bool) -> T:
        """In a thread. `work` calls the function, and reads its result while all is open.

        Once the function `has_returned`, its work stands, and a trouble of ours must roll nothing back.
        """
        stack = ExitStack()
        try:
            for provider in _in_order(self._dependencies):
                with _opening(provider):
                    self._open_sync(provider, stack)
            result = work(self._bound(self._made_frames()))
        except BaseException as error:
            stack.__exit__(*self._closing(None if has_returned() else error))
            raise  # even if a provider swallowed it
        stack.__exit__(*self._closing(None))
        return result

    async def run_async(
        self, work: Callable[[Bound], Awaitable[T]], has_returned: Callable[[], bool] = bool
    ) -> T:
        stack = AsyncExitStack()
        try:
            frames = await asyncio.to_thread(self._made_frames) if self._frames else {}
            for provider in _in_order(self._dependencies):
                with _opening(provider):
                    await self._open_async(provider, stack)
            result = await work(self._bound(frames))
        except BaseException as error:
            await stack.__aexit__(*self._closing(None if has_returned() else error))
            raise
        await stack.__aexit__(*self._closing(None))
        return result

    def as_hook(self, is_async: bool) -> Bound:
        async def call(function: Bound) -> Any:
            return await function()

        def call_sync(function: Bound) -> Any:
            value = function()
            return threads.awaited_on(self._loop, value) if inspect.isawaitable(value) else value

        return partial(self.run_async, call) if is_async else partial(self.run_sync, call_sync)

    def _open_sync(self, provider: Signature, stack: ExitStack) -> None:
        value = self._called(provider)
        manager = _manager_of(provider, value)
        if hasattr(manager, "__aenter__"):
            value = stack.enter_context(threads.entered_on(self._loop, manager))
        elif manager:
            value = stack.enter_context(manager)
        elif inspect.iscoroutine(value):
            value = threads.awaited_on(self._loop, value)
        self._made[provider.identity] = value

    async def _open_async(self, provider: Signature, stack: AsyncExitStack) -> None:
        value = self._called(provider)
        manager = _manager_of(provider, value)
        if hasattr(manager, "__aenter__"):
            value = await stack.enter_async_context(manager)
        elif manager:
            value = stack.enter_context(manager)
        elif inspect.iscoroutine(value):
            value = await value
        self._made[provider.identity] = value

    def _called(self, provider: Signature) -> Any:
        return provider.bind({}, self._providers_context)(**self._values_of(provider.dependencies))

    def _values_of(self, dependencies: Mapping[str, Signature]) -> dict[str, Any]:
        return {name: self._made[provider.identity] for name, provider in dependencies.items()}

    def _made_frames(self) -> dict[str, Any]:
        given = self._arguments
        return {name: with_frames(given[name], kind) for name, kind in self._frames.items() if name in given}

    def _bound(self, frames: dict[str, Any]) -> Bound:
        if self._context.writes and self._context.stopped.is_set():  # given up while a provider was slow
            raise ToolError(phrase("call.interrupted"), code="interrupted", retryable=True)
        function = self._signature.bind(self._arguments, self._context)
        return partial(function, **frames | self._values_of(self._dependencies))

    def _closing(self, error: BaseException | None) -> tuple[Any, Any, Any]:
        self.is_closing = True
        return (None, None, None) if error is None else (type(error), error, error.__traceback__)


def _in_order(dependencies: Mapping[str, Signature]) -> list[Signature]:
    """Each provider once, after those that it depends on."""
    providers = (it for own in dependencies.values() for it in (*_in_order(own.dependencies), own))
    return list({provider.identity: provider for provider in providers}.values())


def _manager_of(provider: Signature, value: Any) -> Any:
    """Only what a provider yields is ours to close. What it returns, such as a pool, may be shared."""
    if inspect.isgenerator(value):
        return contextmanager(lambda: value)()
    if inspect.isasyncgen(value):
        return asynccontextmanager(lambda: value)()
    return value if provider.yields else None


@contextmanager
def _opening(provider: Signature) -> Iterator[None]:
    """The function has not run, so even for a write it is known that nothing happened."""
    try:
        yield
    except ToolError:
        raise
    except Exception as error:
        message = phrase(
            "dependency.failed", provider=provider.name, error=f"{type(error).__name__}: {error}"
        )
        raise ToolError(
            message, code="dependency_failed", retryable=code_for(error) != "exception"
        ) from error
