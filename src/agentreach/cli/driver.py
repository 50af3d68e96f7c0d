"""Carrying a task on in the terminal: its progress, its prompts, and Ctrl-C."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

import typer

from agentreach import (
    AlreadySettled,
    Card,
    ConfigError,
    NotAllowed,
    Reach,
    ReachError,
    Table,
    Task,
    Wait,
    api,
    cli,
)
from agentreach.cli.common import BAD_USAGE, EXIT_CODES, given, with_reach, with_secrets
from agentreach.cli.live import Display
from agentreach.cli.output import note, print_json, stdout_kept_clear
from agentreach.cli.report import Commands, print_card, print_request, print_task
from agentreach.core.principal import OPERATOR
from agentreach.core.state import TaskState
from agentreach.core.views import own_arguments
from agentreach.core.waits import batches, is_for_host
from agentreach.text.waits import FOR_A_PERSON

T = TypeVar("T")


class KeyboardStop(Exception):
    """Ctrl-C, while a task was running or a prompt was open."""


class Driver:
    def __init__(self, reach: Reach, commands: Commands, yes: bool = False) -> None:
        self.reach = reach
        self.commands = commands
        self._yes = yes
        self.principal = reach.principal(commands.principal)
        self.is_stuck = False  # a task could not go on, for want of a setting
        self._display = Display()
        api.operations.watch_indexing(reach, self._display.on_indexing)
        api.operations.stream_all_text(reach)  # the model is asked before we listen

    async def finish(self, task_id: str, after: int = 0) -> Task:
        """As `carry_on`, for a command's last task: Ctrl-C stops it where it is, to be resumed."""
        try:
            return await self.carry_on(task_id, after)
        except KeyboardStop:
            await self._stop()
        except ConfigError as error:
            self.is_stuck = True
            note(("The task cannot go on. Any decision on it is stored. ", "bold red"), str(error))
        return await self.reach.get(task_id)

    async def run(self, request: str, **options: Any) -> Task:
        return await self.finish(await self.reach.submit(request, principal=self.principal, **options))

    async def carry_on(self, task_id: str, after: int = 0) -> Task:
        """Until the task ends, or waits for what nobody here decides. Shows the events after `after`."""
        left_open: set[str] = set()
        while True:
            with _interruptible(), self._display.shown():
                task = await self._advance(task_id, after)
            after = await self.position(task_id)
            for batch in batches(task.waits):
                if batch[0].id not in left_open and await self._settle(batch[0]):
                    break
                left_open.update(wait.id for wait in batch)
            else:
                return task

    async def resume_all(self) -> list[Task]:
        try:
            with _interruptible(), self._display.shown():
                tasks = await self.reach.resume(principal=self.principal)
            for place, task in enumerate(tasks):
                if any(wait.kind in FOR_A_PERSON for wait in task.waits):
                    tasks[place] = await self.carry_on(task.id, await self.position(task.id))
            return tasks
        except KeyboardStop:
            await self._stop()
            note("To carry on: ", (self.commands.to_act("resume"), "cyan"))
            raise typer.Exit(EXIT_CODES["running"]) from None

    async def position(self, task_id: str) -> int:
        return (await self._load(task_id)).seq

    async def arguments_of(self, wait: Wait) -> dict[str, Any]:
        if wait.kind != "approval" or wait.call_id is None:
            return {}
        return own_arguments((await self._load(wait.task_id)).calls[wait.call_id]) or {}

    async def _load(self, task_id: str) -> TaskState:
        """As the operator, whose process this is: an approver carries on a task that is not theirs."""
        return await api.tasks.load(self.reach, task_id, OPERATOR)

    async def _stop(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if api.operations.is_running_tasks(self.reach):
            note(("Stopping. A write that is running finishes first; Ctrl-C again leaves at once.", "yellow"))
        await api.operations.drain(self.reach)

    async def _advance(self, task_id: str, after: int) -> Task:
        state = await self._load(task_id)
        has_stopped = False

        async def watch() -> None:
            async for progress in api.tasks.follow(self.reach, state, after, lambda _: has_stopped):
                self._display.on_progress(progress)

        watching = asyncio.create_task(watch())
        try:
            task = await api.tasks.outcome(self.reach, state)
            has_stopped = True
            with suppress(TimeoutError):  # someone else may have woken it just now
                await asyncio.wait_for(watching, 2)
            return task
        finally:
            watching.cancel()

    async def _settle(self, wait: Wait) -> bool:
        """Whether the wait, or another on its card, is settled now."""
        unasked = self._yes and wait.kind == "approval"
        if not (unasked or (wait.kind in FOR_A_PERSON and is_interactive())):
            return False
        try:
            card = await self.reach.card(wait.id)
        except AlreadySettled:
            return True
        note()
        if card.waits[0].requested_by != self.principal.id:
            print_request(card, stderr=True)
        return await self._decide(card, unasked)

    async def _decide(self, card: Card, unasked: bool = False) -> bool:
        print_card(card, self.commands, stderr=True)
        while True:
            try:
                if not unasked:
                    return await self._ask(card)
                await self.reach.decide(card, "approve", principal=self.principal)
                note(("Approved by --yes.\n", "dim"))
                return True
            except ReachError as error:
                note((str(error), "red"))
                if unasked or isinstance(error, AlreadySettled | NotAllowed):
                    return isinstance(error, AlreadySettled)
            except EOFError:
                return False
            except KeyboardInterrupt:
                raise KeyboardStop from None

    async def _ask(self, card: Card) -> bool:
        call = card.calls[0]
        while True:
            decision, value = await cli.prompts.decide(card, await self.arguments_of(call.wait))
            if decision != "view":
                break
            await self._page_data(card)
        if decision == "one_by_one":
            return any([await self._decide(Card([it], card.request)) for it in card.calls])
        if decision == "except":
            left_out, reason = value
            await self.reach.decide(
                card, "approve", leave_out=left_out, reason=reason, principal=self.principal
            )
        elif decision != "later" and len(card.calls) > 1:
            await self.reach.decide(card, decision, reason=value, principal=self.principal)
        elif decision != "later":
            await self.reach.settle(call.wait.id, decision, value, seen=call.seen, principal=self.principal)
        note()
        return decision != "later"

    async def _page_data(self, card: Card) -> None:
        for call in card.calls:
            for data in call.data:
                found = await self.reach.wait_data(call.wait.id, data.name, principal=self.principal)
                if isinstance(found, Table) and not await cli.prompts.page(
                    f"{call.wait.call_id} {data.name}", found
                ):
                    return


def is_interactive() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


@contextmanager
def _interruptible() -> Iterator[None]:
    """Unlike asyncio's own handler, this one serves more than once in a process."""
    loop = asyncio.get_running_loop()
    task = asyncio.current_task()
    assert task is not None
    previous = signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(task.cancel))
    try:
        yield
    except asyncio.CancelledError:
        task.uncancel()
        raise KeyboardStop from None
    finally:
        signal.signal(signal.SIGINT, previous)


def with_driver(commands: Commands, work: Callable[[Driver], Awaitable[T]], yes: bool = False) -> T:
    return with_reach(
        commands.config, lambda it: work(Driver(it, commands, yes)), **given(model=commands.model)
    )


def drive(
    commands: Commands,
    work: Callable[[Driver], Awaitable[Task]],
    yes: bool,
    as_json: bool,
    epilogue: Callable[[Task], None] = lambda task: None,
    needs_tools: bool = True,
) -> NoReturn:
    """Do the work, print the task that it gives, and exit with the code for its status."""

    async def with_code(driver: Driver) -> tuple[Task, int]:
        task = await work(driver)
        is_left_to_its_agent = task.waits and all(map(is_for_host, task.waits))
        status = "success" if is_left_to_its_agent else task.status
        return task, BAD_USAGE if driver.is_stuck else EXIT_CODES[status]

    with stdout_kept_clear():
        if needs_tools:
            task, code = with_driver(commands, with_code, yes)
        else:
            task, code = with_secrets(commands.config, lambda it: with_code(Driver(it, commands, yes)))
    if as_json:
        print_json(task.to_json())
    else:
        note()
        print_task(task, commands)
        epilogue(task)
    raise typer.Exit(code)
