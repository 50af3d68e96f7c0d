"""Running a user's function, sync or async, without stalling the loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import partial
from typing import Any, TypeVar

from agentreach.core.user_code import UserCode, call_contained, has_busy_thread

T = TypeVar("T")


def start_thread(work: Callable[[], T]) -> "Future[T]":
    """A daemon thread of its own: a handler that hangs must not use up a pool or hold up the exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


async def call(function: Callable[[], Any], is_async: bool, seconds: float) -> Any:
    async with asyncio.timeout(seconds):
        with UserCode():
            if is_async:
                value = function()
            else:
                value = await asyncio.wrap_future(start_thread(partial(call_contained, function)))
            return await value if inspect.isawaitable(value) else value


def waits_for_thread(work: "asyncio.Future[Any]") -> bool:
    """Whether a task has work in the loop's executor, as by `asyncio.to_thread`, or in AnyIO's threads."""
    if has_busy_thread(work):
        return True
    awaited: Any = work.get_coro() if isinstance(work, asyncio.Task) else None
    while hasattr(awaited, "cr_await"):
        if awaited.__name__ == "run_sync_in_worker_thread":
            return True
        awaited = awaited.cr_await
    return False


def make_room_beside(work: "asyncio.Future[Any]") -> None:
    """For an async handler that has outlived its timeout, and may hang in one of AnyIO's threads.

    A loop has only 40 of those, for all its tools and for the sync routes of FastAPI.
    """
    from anyio.to_thread import current_default_thread_limiter

    limiter = current_default_thread_limiter()

    def take_back(_: object) -> None:
        limiter.total_tokens = max(1, limiter.total_tokens - 1)

    limiter.total_tokens += 1
    work.add_done_callback(take_back)


def awaited_on(loop: asyncio.AbstractEventLoop, value: Awaitable[T]) -> T:
    """For a thread whose function turned out to wrap an async one."""

    async def result() -> T:
        with UserCode():
            return await value

    return asyncio.run_coroutine_threadsafe(result(), loop).result()


@contextmanager
def entered_on(loop: asyncio.AbstractEventLoop, manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """For a thread. One task enters and leaves it, as context variables and cancel scopes require."""
    entered: Future[T] = Future()
    left: Future[BaseException | None] = Future()

    async def hold() -> None:
        with UserCode():
            async with manager as value:
                entered.set_result(value)
                if error := await asyncio.wrap_future(left):
                    raise error

    holding = asyncio.run_coroutine_threadsafe(hold(), loop)
    either: list[Future[Any]] = [entered, holding]
    wait(either, return_when=FIRST_COMPLETED)
    if not entered.done():
        holding.result()
    try:
        yield entered.result()
    except BaseException as error:
        left.set_result(error)
        holding.result()
        raise
    left.set_result(None)
    holding.result()
