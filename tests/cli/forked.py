"""`reach` in a real process that starts quickly, because it forks from one that has done the imports."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from tests.support.processes import start

REACH = str(Path(sys.executable).with_name("reach"))


def _main(words, folder, environment, streams):
    from agentreach.cli.main import main

    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    if os.isatty(0):
        os.login_tty(0)  # or Ctrl-C would not reach us
    sys.stdin, sys.stdout, sys.stderr = (
        os.fdopen(number, mode, 1, encoding="utf-8", closefd=False) for number, mode in enumerate("rww")
    )
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = [REACH, *words]
    main()


class Forked:
    """A part of `subprocess.Popen`, with text pipes.

    Errors go to the file `log` if one is named. A `terminal` takes the place of all three pipes.
    """

    def __init__(self, *words, folder=None, environment=os.environ, log=None, terminal=None):
        (their_in, our_in), (our_out, their_out), (our_errors, their_errors) = os.pipe(), os.pipe(), os.pipe()
        streams = [Connection(descriptor) for descriptor in (their_in, their_out, their_errors)]
        if log:
            streams[2] = Connection(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT))
        if terminal:
            streams = [Connection(os.dup(terminal)) for _ in streams]
        self._process = start(_main, words, folder or Path.cwd(), dict(environment), streams)
        for stream in streams:
            stream.close()
        self.stdin = os.fdopen(our_in, "w", buffering=1, encoding="utf-8")
        self.stdout, self.stderr = (os.fdopen(it, encoding="utf-8") for it in (our_out, our_errors))

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            if self.returncode is None:
                os.kill(self._process.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    async def wait(self):
        while self.returncode is None:
            await asyncio.sleep(0.01)
        return self.returncode

    async def read_line(self):
        return await asyncio.to_thread(self.stdout.readline)

    def communicate(self):
        """For output that fits in a pipe."""
        self.stdin.close()
        with self.stdout, self.stderr:
            output = self.stdout.read(), self.stderr.read()
        self._process.join()
        return output
