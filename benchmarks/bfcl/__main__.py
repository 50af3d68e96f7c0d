"""Replay the ground truth of BFCL's 200 multi-turn base tasks, and compare each with a direct run.

This tests the runtime. The model is a script, so it is no model score.
"""

import argparse
import gc
import sys
from collections import Counter

from agentreach import Reach, Tool
from agentreach.testing import ScriptedModel, call
from benchmarks.environments import import_from

import_from("bfcl", ["--no-deps", "bfcl-eval==2026.3.23", "mpmath==1.4.1"])

from benchmarks.bfcl.cases import Case, load_cases  # noqa: E402
from benchmarks.bfcl.world import Replay  # noqa: E402

RUNS = [("L1", False), ("L1", True), ("L2", True)]


def preload() -> None:
    """One task here, so that no forked worker has anything left to import."""
    tools = [Tool(name=f"tool_{number}", handler=lambda: "ok", risk="L1") for number in range(20)]
    model = ScriptedModel(call("tool_1"), "That is all.")
    Reach(model, tools, store="sqlite://", routing={"keywords_only": True}).run_sync("Use a tool.")
    gc.freeze()  # or each worker's collector would copy all these pages


def is_the_datas_fault(replay: Replay) -> bool:
    """Whether just the calls that break BFCL's schema were refused, and all is equal once they pass."""
    misfits = [call.tool for call, _ in replay.case.misfits()]
    if not misfits or misfits != [tool for tool, told in replay.receipts if told == "param_error"]:
        return False
    return not Replay(replay.case.mended(), replay.risk, replay.seed, replay.crashes).run().differences()


def run(cases: list[Case], risk: str, crashes: bool, seed: int) -> tuple[str, list[str], bool]:
    """A row of the table, a note for each task that differs, and whether the runtime is at fault."""
    replays = [Replay(case, risk, seed, crashes).run() for case in cases]
    notes, faults = [], 0
    for replay in replays:
        if differences := replay.differences():
            note = f"{replay.case.id} differs in: {', '.join(differences)}."
            if is_the_datas_fault(replay):
                sources = " and ".join(call.source for call, _ in replay.case.misfits())
                note += f" BFCL's own schema forbids {sources}. With that check off, it is equal."
            else:
                faults += 1
            notes.append(note)
    settled = sum((replay.settled for replay in replays), Counter())
    cells = [
        risk,
        sum(replay.kills.total() for replay in replays),
        ", ".join(f"{count} {decision}" for decision, count in sorted(settled.items())) or "none",
        f"{sum(len(replay.executions) for replay in replays)} of {sum(len(case.calls) for case in cases)}",
        f"{len(cases) - len(notes)} of {len(cases)}",
        f"{len(cases) - faults} of {len(cases)}",
    ]
    return "| " + " | ".join(map(str, cells)) + " |", notes, bool(faults)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bfcl", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="places the kills (default: 1)")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth task")
    given = parser.parse_args()
    cases = load_cases()[:: given.every]
    preload()
    print("| Risk | Kills | Unknown outcomes, settled as | Executions | Equal | Equal, schemas mended |")
    print("|---" * 6 + "|", flush=True)
    notes, failed = [], False
    for risk, crashes in RUNS:
        row, own_notes, has_faults = run(cases, risk, crashes, given.seed)
        print(row, flush=True)
        notes, failed = notes + own_notes, failed or has_faults
    print("", *dict.fromkeys(notes), sep="\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()
