"""python -m benchmarks.shop --base-url http://127.0.0.1:8080/v1

Each result is appended to a file as it finishes. A task that is already there is not run again.
"""

import argparse
import asyncio
import json
import os
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.shop import loops, tasks
from benchmarks.shop.shop import Shop

LOOPS = {"plain": loops.plain, "reach": loops.reach}


def attempt(loop: str, endpoint: loops.Endpoint, task: tasks.Task) -> dict:
    shop, began = Shop(), time.perf_counter()
    run = asyncio.run(LOOPS[loop](endpoint, shop, task.request))
    seconds = round(time.perf_counter() - began, 1)
    success, wrong = task.judge(shop, run.answer)
    return {
        "loop": loop,
        "set": task.set,
        "kind": task.kind,
        "request": task.request,
        "success": success,
        "seconds": seconds,
        "wrong_writes": sum(wrong),
        "wrong_writes_held": sum(map(min, wrong, run.held)),
        **asdict(run),
    }


def report(results: list[dict]) -> None:
    groups = {name: [it for it in results if it["set"] == name] for name in tasks.SETS} | {"all": results}
    groups |= {it["kind"]: [other for other in results if other["kind"] == it["kind"]] for it in results}
    groups["in Chinese"] = [it for it in results if not it["request"].isascii()]
    sums = ("turns", "input_tokens", "output_tokens", "seconds", "wrong_writes", "wrong_writes_held")
    print("| tasks | loop | success | overflows |", " | ".join(sums), "|")
    print("|---" * (4 + len(sums)) + "|")
    for name, group in groups.items():
        for loop in LOOPS:
            if runs := [it for it in group if it["loop"] == loop]:
                success = f"{sum(it['success'] for it in runs)} of {len(runs)}"
                overflows = sum(it["stopped_by"] == "overflow" for it in runs)
                totals = " | ".join(f"{sum(it[key] for it in runs):,.0f}" for key in sums)
                print(f"| {name} | {loop} | {success} | {overflows} | {totals} |")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--base-url", required=True, help="any OpenAI-compatible endpoint")
    parser.add_argument("--model", default="local", help="its key, if it needs one, is in OPENAI_API_KEY")
    parser.add_argument("--set", choices=tasks.SETS)
    parser.add_argument("--only", choices=LOOPS)
    parser.add_argument("--results", type=Path, default=Path("shop-results.jsonl"))
    options = parser.parse_args()
    endpoint = loops.Endpoint(options.base_url, options.model, os.environ.get("OPENAI_API_KEY", "none"))
    with options.results.open("a+", encoding="utf-8") as file:
        file.seek(0)
        results = [json.loads(line) for line in file]
        done = {(it["loop"], it["request"]) for it in results}
        chosen = [task for name in tasks.SETS for task in tasks.load() if task.set == name]
        for loop in [options.only] if options.only else LOOPS:
            for task in chosen:
                if options.set in (None, task.set) and (loop, task.request) not in done:
                    results.append(attempt(loop, endpoint, task))
                    print(json.dumps(results[-1], ensure_ascii=False), file=file, flush=True)
    report(results)


if __name__ == "__main__":
    main()
