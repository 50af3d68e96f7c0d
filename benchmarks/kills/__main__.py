"""Kill a process with SIGKILL at random moments of its writes, over and over, and print a Markdown table.

All the processes use one SQLite store on default settings. Each is forked from this one, so it has nothing to
import. The command fails if a task is lost, or a write is repeated or lost.
"""

import argparse
import asyncio
import gc
import multiprocessing
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import MutableSequence
from pathlib import Path
from tempfile import TemporaryDirectory

from agentreach import Reach
from benchmarks.kills.worker import keys_of, work

LANES = 2  # tasks under way at once, whose commits may share a transaction
_MAX_DELAY_SECONDS = 0.004  # after a write begins: about two steps, with their commits
_SHARE_WHILE_RECOVERING = 0.1
_STUCK_SECONDS = 120

_forking = multiprocessing.get_context("fork")


def new_folder(parent: str, name: str) -> Path:
    (folder := Path(parent, name)).mkdir()
    (folder / "ledger").touch()
    return folder


def warm_up(folder: Path) -> None:
    """A recovery here, so that no forked worker has anything left to import or compile."""
    finished = _forking.RawArray("i", LANES)
    for _ in range(2):
        work(folder, finished, lambda: None, is_last=True)
        kill_one(folder, finished, 0, at_a_write=True)
    work(folder, finished, lambda: None, is_last=True)
    gc.freeze()  # or each worker's collector would copy all these pages


def kill_one(folder: Path, finished: MutableSequence[int], delay_seconds: float, at_a_write: bool) -> float:
    """Kills a new worker that long after its first write begins, or else after its start. Returns its age."""
    ours, theirs = _forking.Pipe(duplex=False)
    worker = _forking.Process(target=work, args=(folder, finished, lambda: theirs.send_bytes(b""), False))
    began = time.monotonic()
    worker.start()
    with ours, theirs:
        is_stuck = at_a_write and not ours.poll(_STUCK_SECONDS)
        time.sleep(delay_seconds)
        worker.kill()
        age_seconds = time.monotonic() - began
        worker.join()
    if is_stuck or worker.exitcode != -signal.SIGKILL:
        raise SystemExit("A worker got stuck, or ended by itself.")
    return age_seconds


async def counted(folder: Path, finished: MutableSequence[int]) -> tuple[dict[str, int], bool]:
    """The figures, and whether all is well."""
    jobs = [f"job{lane}_{number}" for lane, count in enumerate(finished) for number in range(count)]
    due = Counter(f"<{key}>" for job in jobs for key in keys_of(job))
    paid = Counter((folder / "ledger").read_text().split())
    async with Reach(folder=folder) as reach:
        lines = await reach.tasks(limit=2 * len(jobs))
        states = [await reach.runtime.store.load(line.id) for line in lines]
        is_intact = (await reach.verify_audit()).ok
    succeeded = sum(line.status == "success" for line in lines)
    settled = Counter(it.decision for state in states for it in state.settled.values())
    figures = {
        "Tasks asked for": len(jobs),
        "Tasks stored": len(lines),
        "Tasks finished": succeeded,
        "Writes made": paid.total(),
        "Writes repeated": (paid - due).total(),
        "Writes lost": (due - paid).total(),
        "Outcomes unknown, each left to a person": settled.total(),
        "Of those, the write had been made": settled["done"],
    }
    return figures, is_intact and paid == due and len(jobs) == len(lines) == succeeded


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--kills", metavar="N", type=int, default=10_000, help="(default: 10,000)")
    parser.add_argument("--seed", type=int, default=1, help="draws the delays (default: 1)")
    given = parser.parse_args()
    dice, finished = random.Random(given.seed), _forking.RawArray("i", LANES)
    with TemporaryDirectory(prefix="kills-") as parent:
        warm_up(new_folder(parent, "warm"))
        folder, age_seconds, early = new_folder(parent, "store"), 0.0, 0
        for number in range(1, given.kills + 1):
            if dice.random() < _SHARE_WHILE_RECOVERING:
                kill_one(folder, finished, dice.uniform(0, age_seconds), at_a_write=False)
                early += 1
            else:
                age_seconds = kill_one(folder, finished, dice.uniform(0, _MAX_DELAY_SECONDS), at_a_write=True)
            if number % 500 == 0:
                print(f"{number:,} kills", file=sys.stderr)
        work(folder, finished, lambda: None, is_last=True)
        figures, is_well = asyncio.run(counted(folder, finished))
    kills = {"Kills": given.kills, "Of those, timed to hit the start or the recovery": early}
    print(
        "| | |\n|---|--:|",
        *(f"| {title} | {count:,} |" for title, count in (kills | figures).items()),
        sep="\n",
    )
    sys.exit(not is_well)


if __name__ == "__main__":
    main()
