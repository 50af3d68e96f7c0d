"""Run twenty-step tasks against an API that spoils 30% of requests, and print a Markdown table.

With the real timeouts this takes about a quarter of an hour, nearly all of it waiting.
"""

import argparse
import asyncio

from benchmarks.reliability import setups
from benchmarks.reliability.model import MAX_TRIES
from benchmarks.reliability.setups import Timing
from benchmarks.reliability.trial import Score, Trial, run

TRIALS = [
    Trial(setups.untouched, True, MAX_TRIES),
    *(Trial(setups.no_stages, keys, tries) for keys in (True, False) for tries in (1, MAX_TRIES)),
    Trial(setups.default_stages, True, 1),
    Trial(setups.default_stages, True, MAX_TRIES),
    Trial(setups.default_stages, False, MAX_TRIES),
    Trial(setups.reconciling, False, MAX_TRIES),
]


def row(trial: Trial, score: Score) -> str:
    tasks, finished = score.endings.total(), score.endings["finished"]
    cells = [
        trial.setup.__name__.replace("_", " "),
        "yes" if trial.keys else "no",
        trial.tries,
        f"{finished} of {tasks} ({finished / tasks:.1%})",
        score.doubled_writes,
        ", ".join(f"{count} {name}" for name, count in score.endings.most_common() if name != "finished"),
        f"{score.requests} ({score.faults / score.requests:.0%})",
    ]
    return "| " + " | ".join(map(str, cells)) + " |"


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reliability", description=__doc__)
    parser.add_argument("--tasks", type=int, default=200, help="for each row (default: 200)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--gap", type=float, default=3, help="seconds between two tasks' starts (default: 3)")
    parser.add_argument("--timeout", type=float, help="seconds, in place of both timeouts; stalls shrink too")
    given = parser.parse_args()
    if given.tasks < 1:
        parser.error("--tasks must be 1 or more.")
    timing = Timing(given.timeout, given.timeout) if given.timeout else Timing()
    scores = await asyncio.gather(*(run(each, given.tasks, given.seed, timing, given.gap) for each in TRIALS))
    print(
        "| Setup | Keys | Model's tries | Finished unaided | Doubled writes | The rest | Requests (spoilt) |"
    )
    print("|---" * 7 + "|")
    print(*map(row, TRIALS, scores), sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
