"""Running a program in a process group that ends with the call, or with this process."""

import asyncio
import os
import re
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import cast

from agentreach import ToolError
from agentreach.i18n import phrase

KEPT_BYTES = 500_000  # of each end of each stream
GRACE_SECONDS = 0.5  # from SIGTERM to SIGKILL, and for the last output after the exit

# Its input is a pipe from us, which closes however we die. It is first told the group's id.
_WATCHDOG = ["/bin/sh", "-c", 'read group && { read _; kill -s KILL -- "-$group"; }']
_PART_OF_A_WORD = re.compile(rb"[!-~]*")


class Output:
    """The start and the end of a stream."""

    def __init__(self) -> None:
        self.start = bytearray()
        self._end = bytearray()
        self._size = 0

    def add(self, data: bytes) -> None:
        room = KEPT_BYTES - len(self.start)
        self.start += data[:room]
        self._end += data[room:]
        del self._end[:-KEPT_BYTES]
        self._size += len(data)

    def drop_through(self, marker: bytes) -> bool:
        before, found, after = self.start.partition(marker)
        if found:
            self.start = after
            self._size -= len(before + found)
        return bool(found)

    def text(self, encoding: str) -> str:
        start = bytes(self.start)
        end = bytes(self._end)
        if self._size > len(start) + len(end):
            # Words go whole, since half a credential would escape scrubbing.
            start = _PART_OF_A_WORD.sub(b"", start[::-1], count=1)[::-1]
            end = _PART_OF_A_WORD.sub(b"", end, count=1)
            start += f"\n[{self._size - len(start) - len(end):,} bytes left out]\n".encode()
        return (start + end).decode(encoding, errors="replace")


class Process(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.stdout = Output()
        self.stderr = Output()
        self.exited = asyncio.Event()
        self.pubsub = asyncio.Event()
        self._drained = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        (self.stdout if fd == 1 else self.stderr).add(data)
        self.pubsub.set()

    def process_exited(self) -> None:
        self.exited.set()
        self.pubsub.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()

    def send(self, data: bytes) -> None:
        cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0)).write(data)

    async def finish(self) -> int:
        """The exit code. Something that it left running may hold its output open, and is not waited for."""
        await self.exited.wait()
        await _briefly(self._drained)
        return cast(int, self._transport.get_returncode())


@asynccontextmanager
async def running(
    words: Sequence[str], folder: Path, env: Mapping[str, str], *, with_input: bool = False
) -> AsyncIterator[Process]:
    """If the block is left before the program has exited, its whole group is killed."""
    with subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, bufsize=0, env={}, start_new_session=True) as dog:
        assert dog.stdin
        starting = asyncio.create_task(
            asyncio.get_running_loop().subprocess_exec(
                Process,
                *words,
                stdin=subprocess.PIPE if with_input else subprocess.DEVNULL,
                cwd=folder,
                env=env,
                start_new_session=True,
            )
        )
        try:
            transport, process = await asyncio.shield(starting)
        except asyncio.CancelledError:  # it may be running already, and asyncio would end its leader alone
            with suppress(OSError):
                transport, _ = await starting
                _signal(transport.get_pid(), signal.SIGKILL)
                transport.close()
            raise
        except OSError as error:
            reason = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
            raise ToolError(
                phrase("shell.not_started", program=words[0], problem=reason), code="not_started"
            ) from None
        group = transport.get_pid()
        try:
            dog.stdin.write(b"%d\n" % group)
            yield process
        except BaseException:
            _signal(group, signal.SIGTERM)
            try:
                await _briefly(process.exited)
            finally:
                _signal(group, signal.SIGKILL)
            raise
        finally:
            dog.kill()
            transport.close()


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


async def _briefly(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(GRACE_SECONDS):
            await event.wait()
