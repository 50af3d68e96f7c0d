"""`reach chat`: each line is a task of one session."""

import os
import secrets
import shlex
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from agentreach import ReachError, Task, api, cli
from agentreach.cli.driver import Driver, KeyboardStop, is_interactive
from agentreach.cli.output import note, print_table, say
from agentreach.cli.report import print_left, print_task
from agentreach.cli.values import decoded
from agentreach.core.errors import did_you_mean
from agentreach.i18n import phrase

_REQUESTS_IN_HISTORY = 200
_HELP = {
    "/file": "Attach the files at these paths to your next message.",
    "/tools": "List the tools.",
    "/show": "Show the last task in full.",
    "/undo": "Undo the last task that wrote something; again, the one before.",
    "/memory": "List what is remembered of you.",
    "/new": "Start a new session.",
    "/help": "List these commands.",
    "/exit": "Leave, as Ctrl-D does. Ctrl-C only cancels the turn.",
}


class Chat:
    def __init__(self, driver: Driver, session: str | None) -> None:
        self._driver = driver
        self._reach = driver.reach
        self._principal = driver.principal
        self._session = session or _new_session()
        self._tasks: list[Task] = []
        self._files: list[Path] = []  # for the next message
        self._undone: set[str] = set()

    async def hold(self) -> None:
        model = api.operations.model_name(self._reach)
        note(("Agent-Reach", "bold"), (f" with {model}. /help lists commands; Ctrl-D leaves.", "dim"))
        read = await self._reader()
        while (line := await read()) not in ("/exit", "/quit"):
            try:
                await self._take(line)
            except ReachError as error:
                note((str(error), "red"))
        if self._tasks:
            again = self._driver.commands.to_act(f"chat --session {shlex.quote(self._session)}")
            note("To go on later: ", (again, "cyan"))

    async def _reader(self) -> Callable[[], Awaitable[str]]:
        if not is_interactive():
            return _from_pipe
        from prompt_toolkit.completion import WordCompleter
        from prompt_toolkit.history import InMemoryHistory

        commands = WordCompleter(list(_HELP), sentence=True)
        history = InMemoryHistory(await self.earlier_requests())
        editor = cli.prompts.new_session(history=history, completer=commands, complete_while_typing=False)

        async def from_terminal() -> str:
            try:
                note()
                return (await editor.prompt_async([("bold ansicyan", "> ")], handle_sigint=False)).strip()
            except KeyboardInterrupt:
                return ""
            except EOFError:
                return "/exit"

        return from_terminal

    async def earlier_requests(self) -> list[str]:
        """From the store, which has them with credentials scrubbed, so no history file is needed."""
        return await api.task_lists.requests_by(self._reach, self._principal, _REQUESTS_IN_HISTORY)

    async def _take(self, line: str) -> None:
        match line:
            case "":
                pass
            case "/help":
                print_table([], _HELP.items())
            case "/tools":
                tools = self._reach.tools(principal=self._principal)
                print_table([], [(it.name, it.risk, it.description) for it in tools], "There are no tools.")
            case "/memory":
                memories = await self._reach.memory.list(self._principal.id)
                print_table([], [(it.id, it.text) for it in memories], "Nothing is remembered.")
            case "/new":
                self._session = _new_session()
                self._tasks = []
                self._files = []
                say("This is a new session.")
            case "/show" if not self._tasks:
                say("There is no task yet.")
            case "/show":
                print_task(await self._reach.get(self._tasks[-1].id), self._driver.commands, in_full=True)
            case "/undo":
                await self._undo()
            case _ if line.split()[0] == "/file":
                self._attach(line.removeprefix("/file").strip())
            case _ if line.startswith("/") and line[1:].isascii() and line[1:].isalpha():  # not a path
                raise ReachError(f"There is no command {line}. {did_you_mean(line, _HELP)}")
            case _:
                files, self._files = self._files, []
                task_id = await self._reach.submit(
                    line, session=self._session, principal=self._principal, files=files
                )
                self._tasks.append(await self._turn(task_id))

    def _attach(self, written: str) -> None:
        """One path as it is typed, or several as a shell or a dragged file quotes them."""
        names = [written]
        if not _is_file(written):
            with suppress(ValueError):
                names = [it.strip('"') for it in shlex.split(written, posix=os.name == "posix")]
        if not names:
            raise ReachError("Name the file, as in /file prices.xlsx")
        if missing := [name for name in names if not _is_file(name)]:
            raise ReachError(phrase("upload.no_file", path=missing[0]))
        self._files += map(Path, names)
        say("Your next message takes ", ", ".join(path.name for path in self._files), ".")

    async def _turn(self, task_id: str) -> Task:
        try:
            task = await self._driver.carry_on(task_id)
        except KeyboardStop:
            note(("Cancelling this turn. A write that is running gets 2 s to finish.", "yellow"))
            task = await self._reach.cancel(task_id, principal=self._principal)
        print_task(task, self._driver.commands)
        return task

    async def _undo(self) -> None:
        for task in reversed(self._tasks):
            receipt = (await self._reach.get(task.id)).receipt  # it may have gone on elsewhere
            wrote = any(entry.risk != "L0" and entry.status == "success" for entry in receipt)
            if wrote and task.id not in self._undone:
                done = await self._reach.undo(task.id, principal=self._principal)
                if done.task is None or (await self._turn(done.task.id)).status == "success":
                    self._undone.add(task.id)
                return print_left(done.left)
        raise ReachError("This conversation has written nothing that is left to undo.")


async def _from_pipe() -> str:
    line = decoded(sys.stdin.buffer.readline(), "Standard input")
    return line.strip() if line else "/exit"


def _is_file(path: str) -> bool:
    try:
        return Path(path).expanduser().is_file()
    except (OSError, RuntimeError):  # too long a name, or no such home
        return False


def _new_session() -> str:
    return f"chat-{secrets.token_hex(4)}"
