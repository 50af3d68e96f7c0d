"""Starting a job's process, and waiting for it."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from agentreach.isolated.common import Refusal

# Of our own import path it gets only this package's place, so that no file of the user's shadows a decoder.
_START = (
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
    "from agentreach.isolated.child import main; main(*sys.argv[1:])"
)
_CHECKS_PER_SECOND = 10


class Crashed(Exception):
    """The process ran out of memory, or a decoder brought it down."""


def run(job: str, *arguments: str, seconds: int, check: Callable[[], None] = lambda: None) -> Any:
    """What a function of this package gives, named as in "word.rows". `check` may raise to end the wait.

    Raises Refusal, Crashed or TimeoutError.
    """
    command = [sys.executable, "-P", "-c", _START, job, *arguments]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as process:
        try:
            output = _output_of(process, seconds, check)
        finally:
            process.kill()
    if process.returncode:
        raise Crashed
    answer = msgspec.json.decode(output)
    if "refusal" in answer:
        raise Refusal(*answer["refusal"])
    return answer["value"]


def _output_of(process: subprocess.Popen[bytes], seconds: int, check: Callable[[], None]) -> bytes:
    for _ in range(seconds * _CHECKS_PER_SECOND):
        check()
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=1 / _CHECKS_PER_SECOND)[0]
    raise TimeoutError
