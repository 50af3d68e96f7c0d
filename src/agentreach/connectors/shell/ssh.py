"""Running a program on another host, through OpenSSH's client.

SSH joins its arguments into a line for the account's shell, whichever that is. So the line is fixed,
and the program's words go over the connection, quoted for `sh`. They are sent only once the host has
answered: until then, a failure proves that nothing ran.
"""

import os
import secrets
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from agentreach import ConfigPath, ToolError
from agentreach.connectors.common import excerpt
from agentreach.connectors.shell.process import Process, running
from agentreach.i18n import phrase

LOST = 255  # the client's own exit code

_OPTIONS = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
    "ConnectTimeout=8",
    "ServerAliveInterval=15",
    "ControlPath=none",
    "RemoteCommand=none",
    "ForwardAgent=no",
    "ClearAllForwardings=yes",
    "LogLevel=ERROR",
]
# One block, so that `sh` has read all of it before anything runs. Its input then ends only with the
# connection, and a watcher kills the process group, which the server made for this session.
# Each path is followed through its links first, as far as it exists.
_SCRIPT = """{{
cd {folder} && command -v {program} >/dev/null || {{ echo {missing}; exit 127; }}
root=$(pwd -P)
for path in {paths}; do
  until [ -e "$path" ] || [ -L "$path" ]; do path=${{path%/*}}; done
  real=$(readlink -f "$path")/
  case ${{real#"${{root%/}}"/}} in /*|.*|*/.*) echo {denied}; exit 126; esac
done
exec 3<&0 </dev/null
( trap '' TERM; read _ <&3; kill -s TERM -- -$$; sleep 1; kill -s KILL -- -$$ ) >/dev/null 2>&1 &
env -i PATH="$PATH" HOME="$HOME" {words} 3<&-
code=$?; kill -s KILL $!; exit $code
}}
"""


class Host(BaseModel):
    model_config = ConfigDict(extra="forbid")

    address: str = Field(pattern=r"^\w[\w.:@-]*$")
    """A host name, or an alias from `~/.ssh/config`."""
    user: str | None = None
    """The account to log in as. The default is the one that `ssh` would use."""
    port: int | None = None
    """The SSH port. The default is the one that `ssh` would use."""
    key: ConfigPath | None = None
    """A private key with no passphrase. If it is set, `~/.ssh/config` and `ssh-agent` are not used."""
    known_hosts: ConfigPath | None = None
    """A file that holds the host's public key. By default, the usual files of `ssh` are used."""
    folder: str = "."
    """The working folder on the host. The default is the account's home folder."""

    async def run(
        self, words: Sequence[str], env: Mapping[str, str], paths: Sequence[str] = ()
    ) -> tuple[int, Process]:
        """`paths` start with "./", and must stay inside the folder."""
        ready, missing, denied = (secrets.token_hex(8) for _ in range(3))
        script = _SCRIPT.format(
            folder=shlex.quote(self.folder),
            program=shlex.quote(words[0]),
            missing=missing,
            denied=denied,
            paths=shlex.join(paths),
            words=shlex.join([*(f"{name}={value}" for name, value in env.items()), *words]),
        )
        own = {name: os.environ[name] for name in ("PATH", "HOME", "SSH_AUTH_SOCK") if name in os.environ}
        client = [*self._client(), f"echo {ready}; exec sh"]
        async with running(client, Path("/"), own, with_input=True) as process:
            while not process.stdout.drop_through(f"{ready}\n".encode()):
                if process.exited.is_set():
                    await process.finish()
                    raise self._unreachable(process.stderr.text("utf-8"))
                await process.pubsub.wait()
                process.pubsub.clear()
            process.send(script.encode())
            code = await process.finish()
        if process.stdout.drop_through(missing.encode()):
            message = phrase("shell.no_program", host=self.address, program=words[0], folder=self.folder)
            raise ToolError(message, code="not_started")
        if process.stdout.drop_through(denied.encode()):
            message = phrase("shell.link_denied")
            raise ToolError(message, code="path_denied")
        return code, process

    def _client(self) -> list[str]:
        options = list(_OPTIONS)
        options += [f"User={self.user}"] if self.user else []
        options += [f"Port={self.port}"] if self.port else []
        if self.known_hosts:
            options += [f"UserKnownHostsFile={_path(self.known_hosts)}", "GlobalKnownHostsFile=none"]
        if self.key:
            options += [f"IdentityFile={_path(self.key)}", "IdentitiesOnly=yes", "IdentityAgent=none"]
        alone = ["-F", "none"] if self.key else []
        return ["ssh", "-T", *alone, *(f"-o{option}" for option in options), "--", self.address]

    def _unreachable(self, said: str) -> ToolError:
        if "Host key verification failed" in said:
            return ToolError(
                phrase("shell.host_key", host=self.address, file=self.known_hosts or "~/.ssh/known_hosts"),
                code="host_key",
            )
        denied = "Permission denied" in said
        return ToolError(
            phrase("shell.no_session", host=self.address, said=excerpt(said.strip(), 500)),
            code="unauthorized" if denied else "unavailable",
            retryable=not denied,
        )


def _path(path: Path) -> str:
    return '"' + str(path).replace("%", "%%") + '"'
