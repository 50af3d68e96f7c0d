"""Try each stated limit just under and well over it, and print a Markdown table. It runs on Linux.

Each trial is a process of its own, under caps. Its figures include making its input and running its server.
"""

import argparse
import asyncio
import os
import re
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple, NoReturn

from benchmarks.limits import chat, connectors, files, reports, runtime, service  # noqa: F401
from benchmarks.limits.trial import GB, LIMITS, Limit, Refused

MEMORY_CAP_BYTES = 4 * GB
CPU_CAP_SECONDS = 120
STUCK_SECONDS = 900


class Ending(NamedTuple):
    verdict: str
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.verdict} | {self.cpu_seconds:.1f} | {self.peak_megabytes:.0f}"


def attempt(limit: Limit, size: int) -> Ending:
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as log:
        if not (child := os.fork()):
            _in_child(limit, size, folder, log.fileno())
        _, status, usage = os.wait4(child, 0)
        last_line = Path(log.name).read_text(errors="replace").strip().rpartition("\n")[2]
    verdict = f"KILLED by {signal.Signals(os.WTERMSIG(status)).name}" if os.WIFSIGNALED(status) else last_line
    return Ending(verdict[:300], usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def _in_child(limit: Limit, size: int, folder: str, log: int) -> NoReturn:
    try:
        os.chdir(folder)
        os.dup2(log, 1)
        os.dup2(log, 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP_SECONDS, CPU_CAP_SECONDS + 1))
        signal.alarm(STUCK_SECONDS)
        print(f"\n{_verdict(limit, size)}", flush=True)
    finally:
        os._exit(0)


def _verdict(limit: Limit, size: int) -> str:
    try:
        asyncio.run(limit.trial(size))
    except Refused as refusal:
        return "refused" if re.search(limit.refusal, str(refusal)) else f"FAILED: {str(refusal)!r}"
    except Exception as error:
        return f"RAISED at {traceback.extract_tb(error.__traceback__)[-1].name}: {error!r}"
    return "works"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="try only the limits whose names match")
    pattern = parser.parse_args().pattern
    print("| Limit | Under | CPU seconds | Peak MB | Over | CPU seconds | Peak MB |")
    print("|---" * 7 + "|", flush=True)
    held = []
    for limit in [it for it in LIMITS if re.search(pattern, it.name)]:
        under, over = attempt(limit, limit.under), attempt(limit, limit.over)
        held.append((under.verdict, over.verdict) == ("works", "refused"))
        print(f"| {limit.name} | {under} | {over} |", flush=True)
    print(f"\n{sum(held)} of {len(held)} limits held.")
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
