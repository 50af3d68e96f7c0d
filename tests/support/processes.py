"""Real processes that start quickly, because they fork from one that has done the imports."""

import asyncio
import multiprocessing
import os
import signal
from contextlib import chdir
from multiprocessing import forkserver
from pathlib import Path

from tests.support import stores

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["tests.support.preload"])


def start(function, *arguments):
    with chdir(Path(__file__).parents[2]):  # the only place where the fork server looks for `tests`
        forkserver.ensure_running()
    process = context.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def _main(function, arguments, server):
    if server:
        os.environ[stores.SERVER] = server
        stores.install()
    asyncio.run(function(*arguments))


def spawn(function, *arguments):
    """Run an async function of an importable module in a process of its own."""
    return start(_main, function, arguments, os.environ.get(stores.SERVER))


async def exit_code(process):
    await asyncio.to_thread(process.join, 120)
    return process.exitcode


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def note(folder, line):
    """An effect that outlives the process."""
    with Path(folder, "effects").open("a") as file:
        file.write(line + "\n")


def noted(folder):
    effects = Path(folder, "effects")
    return effects.read_text().splitlines() if effects.exists() else []
