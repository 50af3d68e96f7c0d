"""Measure a cluster on a PostgreSQL of its own, with default durability, and print a Markdown table.

`chaos` fails if a task is lost, a write or an answer is repeated, or an outcome is unknown without cause.
"""

import argparse
import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.cluster import measures
from benchmarks.cluster.chaos import chaos
from benchmarks.cluster.deployment import deployed, new_database
from benchmarks.steps.measures import throughput
from benchmarks.steps.roster import CONTENDERS
from benchmarks.steps.trial import Model, Trial, scripted_model
from tests.support.servers import Server, postgresql

MEASURES = ("peers", "workers", "pickup", "rate", "chaos")
PEERS = ("reach", "langgraph", "pydantic-ai")


async def figures_of(measure: str, server: Server, model: Model) -> AsyncIterator[dict[str, float]]:
    if measure == "peers":
        for contender in (it for it in CONTENDERS if it.name in PEERS):
            with TemporaryDirectory(prefix="cluster-") as folder:
                taken = throughput(Trial(contender, model, Path(folder), new_database(server.url)))
            yield {f"Tasks a second in one process, {contender.title}": next(iter(taken.values()))}
        return
    for workers in (1, 2) if measure == "workers" else [0]:
        async with deployed(server.url, model) as cluster:
            if measure == "chaos":
                yield await chaos(cluster, server.restart, tasks=1000)
            elif workers:
                yield await measures.through_the_queue(cluster, workers, server.folder)
            else:
                yield await getattr(measures, measure)(cluster)


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--repeats", metavar="N", type=int, default=1, help="the table has the medians")
    arguments, samples = parser.parse_args(), defaultdict(list)
    with postgresql(synced=True) as server, scripted_model() as model:
        for measure in list(arguments.measures) * arguments.repeats:
            async for figures in figures_of(measure, server, model):
                for title, value in figures.items():
                    samples[title].append(value)
    print("| | |\n|---|--:|")
    for title, values in samples.items():
        print(f"| {title} | {round(median(values), 2):,g} |")


if __name__ == "__main__":
    asyncio.run(main())
