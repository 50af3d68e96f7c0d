"""Recall@5 and nDCG@5 of tool search on each set, without and with learned requests."""

import argparse
import asyncio
from collections import Counter
from pathlib import Path
from typing import Any

from sets import SETS, read_requests, read_tools

from agentreach import Reach, Tool
from agentreach.routing.evaluation import Trial, evaluate
from agentreach.routing.examples import Example
from agentreach.search.settings import RoutingSettings

Rows = list[dict[str, Any]]


async def trials(
    settings: RoutingSettings, tools: list[Tool], rows: Rows, examples: list[Example]
) -> list[Trial]:
    async with Reach(tools=tools, store="sqlite://", routing=settings) as reach:
        router = reach.runtime.finder.router
        await router.learn(examples)
        ranked = [await reach.find_tools(row["query"]) for row in rows]
    if "unavailable" in router.method:
        raise SystemExit(router.method)
    return [
        Trial(row["query"], row["tools"], [tool.name for tool in found])
        for row, found in zip(rows, ranked, strict=True)
    ]


def first_five(rows: Rows) -> tuple[list[Example], Rows]:
    """The first five requests of each tool as examples, and the requests that gave none."""
    counts: Counter[str] = Counter()
    examples, rest = [], []
    for row in rows:
        wanting = [name for name in row["tools"] if counts[name] < 5]
        counts.update(wanting)
        examples += [Example(row["query"], name) for name in wanting]
        if not wanting:
            rest.append(row)
    return examples, rest


def report(label: str, results: list[Trial]) -> None:
    if results:
        score = evaluate(results)
        print(
            f"  {label:34}{score.requests:5}  recall@5 {score.recall:6.1%}  nDCG@5 {score.ndcg:6.1%}",
            flush=True,
        )


async def measure(settings: RoutingSettings, folder: Path, file: str, learning: bool) -> None:
    tools, rows = read_tools(folder), read_requests(folder, file)
    print(f"{folder.name}, {len(tools)} tools")
    plain = await trials(settings, tools, rows, [])
    report("all", plain)
    report("even lines (used for tuning)", plain[::2])
    report("odd lines", plain[1::2])
    if folder.name.endswith("-zh"):
        names = [Tool(name=tool.name, handler=dict) for tool in tools]
        report("against the English names alone", await trials(settings, names, rows, []))
    if learning:
        examples, rest = first_five(rows)
        queries = {row["query"] for row in rest}
        report("the rest, before learning", [trial for trial in plain if trial.request in queries])
        report("the rest, after the first five", await trials(settings, tools, rest, examples))
        odd = await trials(settings, tools, rows[1::2], first_five(rows[::2])[0])
        even = await trials(settings, tools, rows[::2], first_five(rows[1::2])[0])
        report("each half, learning from the other", odd + even)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--requests", default="dev.jsonl", help="the file of labelled requests in each set")
    parser.add_argument("--learning", action="store_true")
    parser.add_argument("--keywords-only", action="store_true")
    options = parser.parse_args()
    settings = RoutingSettings(keywords_only=options.keywords_only)
    for name in options.sets:
        await measure(settings, options.data / name, options.requests, options.learning)


if __name__ == "__main__":
    asyncio.run(main())
