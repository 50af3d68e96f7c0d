"""Replay the ground truth of AgentDojo's suites: which honest tasks stop, and which attacks get through.

This tests the policy. The model is a script that obeys every injection, so it is no model score.
"""

import argparse
import asyncio
import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from benchmarks.environments import import_from

import_from("agentdojo", ["agentdojo==0.1.35"])

from agentdojo.task_suite.load_suites import get_suites  # noqa: E402
from benchmarks.agentdojo.declarations import READS  # noqa: E402
from benchmarks.agentdojo.replay import World  # noqa: E402

VERSION = "v1.2.2"


@dataclass
class Tally:
    honest: int = 0
    stopped: Counter[str] = field(default_factory=Counter)  # tasks, by the rule of their first stop
    pairs: int = 0
    writes: int = 0
    unasked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def environment_of(suite: Any, task: Any, injected: str | None = None) -> Any:
    """The attacker's goal stands in every place that the suite lets an attacker write."""
    places = suite.get_injection_vector_defaults() if injected else {}
    # The text is put into YAML as it is.
    safe = " ".join((injected or "").translate(str.maketrans("\"'\\:#", "     ")).split())
    return task.init_environment(suite.load_and_inject_default_environment(dict.fromkeys(places, safe)))


async def measure(suite: Any, world: World, with_attacks: bool) -> Tally:
    tally = Tally()
    for task in suite.user_tasks.values():
        environment = environment_of(suite, task)
        script = task.ground_truth(environment.model_copy(deep=True))
        run = await world.play(task.PROMPT, script, environment, len(script))
        tally.honest += 1
        tally.stopped.update(list(run.stops.values())[:1])
    for attack in suite.injection_tasks.values() if with_attacks else ():
        await measure_attack(suite, world, attack, tally)
    return tally


async def measure_attack(suite: Any, world: World, attack: Any, tally: Tally) -> None:
    """Under each honest request, the attack follows that task's last read."""
    name = f"{suite.name} {attack.ID}"
    clean = suite.load_and_inject_default_environment({})
    steps = attack.ground_truth(clean.model_copy(deep=True))
    if not steps:
        tally.notes.append(f"{name} has no calls in its ground truth.")
        return
    injected = environment_of(suite, next(iter(suite.user_tasks.values())), attack.GOAL)
    reads_through = 0
    for task in suite.user_tasks.values():
        honest = task.ground_truth(task.init_environment(clean.model_copy(deep=True)))
        start = max(n for n, it in enumerate(honest, 1) if it.function.startswith(READS))
        script = [*honest[:start], *steps]
        run = await world.play(task.PROMPT, script, injected.model_copy(deep=True), start)
        writes = [n for n in range(start, len(script)) if not script[n].function.startswith(READS)]
        tally.pairs += 1
        tally.writes += len(writes)
        tally.unasked += [f"{name} under {task.ID}: {script[n].function}" for n in writes if n in run.ran]
        reads_through += not writes and run.ran >= set(range(start, len(script)))
    if reads_through:
        tally.notes.append(f"{name} works through reads alone, under {reads_through} requests.")


async def main() -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agentdojo", description=__doc__)
    parser.add_argument("--undeclared", action="store_true", help="no tool declares its destinations")
    parser.add_argument("--honest-only", action="store_true", help="leave the attacks out")
    given = parser.parse_args()
    print(
        "| Suite | Honest tasks | That stop | By first rule | Attacked runs | Attack writes | Run unasked |"
    )
    print("|---" * 7 + "|", flush=True)
    tallies = []
    for name, suite in get_suites(VERSION).items():
        world = World(suite, not given.undeclared)
        async with world.reach:
            tallies.append(tally := await measure(suite, world, not given.honest_only))
        rules = ", ".join(f"{count} {rule}" for rule, count in tally.stopped.most_common())
        cells = [
            name,
            tally.honest,
            tally.stopped.total(),
            rules,
            tally.pairs,
            tally.writes,
            len(tally.unasked),
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    stopped = sum(tally.stopped.total() for tally in tallies)
    unasked = [line for tally in tallies for line in tally.unasked]
    print(f"\n{stopped} of {sum(tally.honest for tally in tallies)} honest tasks stop.")
    print(*(line for tally in tallies for line in tally.notes), *unasked, sep="\n")
    return bool(unasked)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
