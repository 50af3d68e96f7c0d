"""The `shell` connector: a tool for each declared command."""

import asyncio
import codecs
import os
import shlex
import shutil
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from agentreach import ConfigError, ConfigPath, Connector, Tool, ToolContext, ToolError, UnknownOutcome
from agentreach.connectors.common import as_config_error, excerpt
from agentreach.connectors.shell.commands import Command
from agentreach.connectors.shell.process import Process, running
from agentreach.connectors.shell.ssh import LOST, Host
from agentreach.i18n import joined, phrase

VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

_INHERITED = ("PATH", "HOME", "LANG", "TZ", "TMPDIR")
_RESULT = {
    "type": "object",
    "properties": {
        "exit_code": {"type": "integer"},
        "stdout": {"type": "string"},
        "stderr": {"type": "string"},
    },
}


class ShellConnector(Connector):
    commands: dict[str, Command] = Field(min_length=1)
    """The commands, by name. Each becomes a tool."""
    hosts: dict[str, Host] = Field(default_factory=dict)
    """Machines that commands may run on over SSH, by name."""
    folder: ConfigPath = Path()
    """The working folder of local commands."""
    env: dict[VariableName, str] = Field(default_factory=dict)
    """Environment variables for every command."""
    secret_env: dict[VariableName, SecretStr] = Field(default_factory=dict)
    """Environment variables for every command, whose values are treated as secrets."""
    encoding: str = "utf-8"
    """The encoding of the output, such as `gb18030`."""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            return codecs.lookup(encoding).name
        except LookupError:
            raise ValueError('it must be an encoding, such as "utf-8" or "gb18030"') from None

    @model_validator(mode="after")
    def _hosts_are_declared(self) -> Self:
        for name, command in self.commands.items():
            if command.host and command.host not in self.hosts:
                raise ValueError(f'{name} runs on "{command.host}", which needs a table under hosts')
        return self

    async def open(self) -> list[Tool]:
        if os.name != "posix":
            raise ConfigError("It needs process groups, which Windows lacks. Run Agent-Reach under WSL.")
        return [self._tool(name, command) for name, command in self.commands.items()]

    async def check(self) -> str:
        if not self.folder.is_dir():
            raise ConfigError(f"{self.folder} does not exist. Create it, or correct folder.")
        programs: dict[str | None, set[str]] = {}
        for command in self.commands.values():
            programs.setdefault(command.host, set()).add(command.program)
        return "; ".join(
            await asyncio.gather(*(self._find(host, sorted(it)) for host, it in programs.items()))
        )

    async def _find(self, host: str | None, programs: list[str]) -> str:
        if host:
            script = 'for name; do command -v "$name" >/dev/null || echo "$name"; done'
            with as_config_error():
                _, process = await self.hosts[host].run(["sh", "-c", script, "sh", *programs], self.env)
            missing = process.stdout.text(self.encoding).splitlines()
        else:
            path = self.env.get("PATH")
            missing = [
                it for it in programs if not shutil.which(self.folder / it if "/" in it else it, path=path)
            ]
        where = f"on {host}" if host else "here"
        if missing:
            raise ConfigError(
                f"Not found {where}: {', '.join(missing)}. Install it, or give its path in run."
            )
        return f"found {where}: {', '.join(programs)}"

    def _tool(self, name: str, command: Command) -> Tool:
        # The underscores leave the name `context` free for an argument.
        async def run(_context_: ToolContext, **values: Any) -> dict[str, Any]:
            return self._result(command, _context_.writes, *await self._run(command, values))

        def preview(**values: Any) -> dict[str, str]:
            where = (
                {"host": self.hosts[command.host].address} if command.host else {"folder": str(self.folder)}
            )
            return {"command": shlex.join(command.words(values, self.folder)), **where}

        return Tool(
            name=name,
            handler=run,
            description=command.description,
            parameters=command.parameters(),
            returns=_RESULT,
            purpose=command.purpose or f"Run {command.program} on {command.host or 'this machine'}.",
            category="shell",
            risk=command.risk,
            idempotent=command.idempotent,
            confirm_repeats=False if command.idempotent else None,
            timeout=command.timeout,
            outside_text=not command.trusted,
            destinations=command.destinations,
            preview=preview,
        )

    async def _run(self, command: Command, values: dict[str, Any]) -> tuple[int, Process]:
        words = command.words(values, self.folder)
        env = self.env | {name: value.get_secret_value() for name, value in self.secret_env.items()}
        if command.host:
            return await self.hosts[command.host].run(words, env, command.remote_paths(values))
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        async with running(words, self.folder, inherited | env) as process:
            return await process.finish(), process

    def _result(self, command: Command, writes: bool, code: int, process: Process) -> dict[str, Any]:
        stdout, stderr = (output.text(self.encoding) for output in (process.stdout, process.stderr))
        is_lost = bool(command.host) and code == LOST
        if code in command.success_codes and not is_lost:
            return {"exit_code": code, "stdout": stdout, "stderr": stderr}
        ending = phrase("shell.killed", signal=-code) if code < 0 else phrase("shell.exited", code=code)
        ending += phrase("shell.or_broke") if is_lost else ""
        last_words = excerpt((stderr.strip() or stdout.strip())[::-1], 1000)[::-1]
        message = joined([phrase("shell.ended", program=command.program, ending=ending), last_words])
        if writes and (is_lost or code not in command.unchanged_codes):
            raise UnknownOutcome(phrase("shell.may_have_run", problem=message))
        raise ToolError(message, code="command_failed", retryable=is_lost)
