"""Running a user's code so that it can stop nothing but its own call.

asyncio gives such code two ways to stop everyone. A SystemExit that leaves any task ends the loop, and
blocking calls that hang fill the one pool of threads, which name look-ups and our own work need too.
"""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, ref

T = TypeVar("T")


class Aborted(Exception):
    """A user's code raised what `except Exception` would let through, such as SystemExit."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(f"the code raised {cause!r}")


class UserCode:
    """Inside this block, all that is raised is an Exception, and `asyncio.to_thread` has a pool of its own.

    A cancel of ours and a real Ctrl-C pass through.
    """

    def __enter__(self) -> None:
        self._task = _running_task()
        self._pool: ThreadPoolExecutor | None = None
        self._in_threads: set[Future[Any]] = set()
        self.is_running = True
        self._token = _current.set(self)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.is_running = False
        if self._pool:
            self._pool.shutdown(wait=False)
        if self._task is not _running_task():  # the collector is closing a coroutine that never ended
            return
        _current.reset(self._token)
        if error is not None and not isinstance(error, Exception) and not self._is_from_outside(error):
            raise Aborted(error) from error

    @property
    def has_busy_thread(self) -> bool:
        return bool(self._in_threads)

    def submit(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        self._pool = self._pool or ThreadPoolExecutor(thread_name_prefix="reach-user")
        return self.follow(self._pool.submit(function, *arguments, **named))

    def follow(self, future: Future[T]) -> Future[T]:
        self._in_threads.add(future)
        future.add_done_callback(self._in_threads.discard)
        if self._task:
            _with_threads[self._task] = ref(self)
        return future

    def _is_from_outside(self, error: BaseException) -> bool:
        if isinstance(error, asyncio.CancelledError):  # else only something that it awaited was cancelled
            return self._task is not None and self._task.cancelling() > 0
        return (
            isinstance(error, KeyboardInterrupt)
            and threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )


_current: ContextVar[UserCode | None] = ContextVar("user_code", default=None)
_with_threads: "WeakKeyDictionary[asyncio.Future[Any], ref[UserCode]]" = WeakKeyDictionary()


def has_busy_thread(task: "asyncio.Future[Any]") -> bool:
    """Whether the user's code in this task, or a task that it started, has work in the loop's executor."""
    code = _with_threads[task]() if task in _with_threads else None
    return code is not None and code.has_busy_thread


def count_as_thread(future: Future[Any]) -> None:
    """The running code waits for work that may be in a thread, which a cancel would not stop."""
    if code := _running_code():
        code.follow(future)


def call_contained(function: Callable[[], T]) -> T:
    """For a thread, whose error must be one that an asyncio future can carry."""
    try:
        with UserCode():
            return function()
    except StopIteration as error:
        raise Aborted(error) from error


def guard_loop(loop: asyncio.AbstractEventLoop) -> None:
    """Extend `UserCode` to the threads and tasks that it starts. Other code on the loop sees no change."""
    # asyncio has no getter for the executor, and one that the program has set must stay in use.
    executor = getattr(loop, "_default_executor", None)
    if not isinstance(executor, _Pools):
        loop.set_default_executor(_Pools(executor or ThreadPoolExecutor(thread_name_prefix="asyncio")))
    if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))


class _Pools(ThreadPoolExecutor):
    def __init__(self, shared: ThreadPoolExecutor) -> None:
        super().__init__()
        self._shared = shared

    def submit(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        return (_running_code() or self._shared).submit(function, *arguments, **named)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._shared.shutdown(wait, cancel_futures=cancel_futures)


class _TaskFactory:
    def __init__(self, earlier: Callable[..., "asyncio.Future[Any]"] | None) -> None:
        self._earlier = earlier

    def __call__(
        self, loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any
    ) -> "asyncio.Future[Any]":
        if not (_running_code() and asyncio.iscoroutine(work)):
            return self._create(loop, work, options)
        task = self._create(loop, _without_exit(work), options)
        task.add_done_callback(lambda _: work.close())  # it may have been cancelled before it began
        return task

    def _create(
        self, loop: asyncio.AbstractEventLoop, work: Any, options: dict[str, Any]
    ) -> "asyncio.Future[Any]":
        if self._earlier:
            return self._earlier(loop, work, **options)
        return asyncio.Task(work, loop=loop, **options)


async def _without_exit(work: Coroutine[Any, Any, T]) -> T:
    try:
        return await work
    except SystemExit as error:
        raise Aborted(error) from error


def _running_code() -> UserCode | None:
    code = _current.get()
    return code if code and code.is_running else None


def _running_task() -> "asyncio.Task[Any] | None":
    try:
        return asyncio.current_task()
    except RuntimeError:  # this thread has no loop
        return None
