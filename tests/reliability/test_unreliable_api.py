"""A small run of the reliability benchmark: twenty-step tasks against an API that spoils 30% of requests."""

import asyncio

from benchmarks.reliability import setups
from benchmarks.reliability.setups import Timing
from benchmarks.reliability.trial import Trial, run

TASKS = 4


async def test_tasks_finish_unaided_and_only_a_plain_loop_doubles_writes():
    trials = [
        Trial(setups.default_stages, keys=True, tries=1),
        Trial(setups.default_stages, keys=False, tries=3),
        Trial(setups.no_stages, keys=True, tries=3),
    ]
    keyed, unkeyed, plain = await asyncio.gather(
        *(run(each, TASKS, 1, Timing(0.5, 0.5), 0) for each in trials)
    )
    assert keyed.faults > 20
    assert (keyed.endings, keyed.doubled_writes) == ({"finished": TASKS}, 0)
    assert (unkeyed.endings, unkeyed.doubled_writes) == ({"waits: outcome": TASKS}, 0)
    assert plain.doubled_writes > 0
