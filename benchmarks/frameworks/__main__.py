"""Prints the table of repeated writes: `python -m benchmarks.frameworks [TIMES]`."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.frameworks.setups import python_for
from benchmarks.frameworks.trials import CASES, MODULES

SETUPS = {"alone": "alone", "dbos": "with DBOS", "reach": "with Agent-Reach"}


def measure(framework, setup, times):
    command = [python_for(setup), "-m", "benchmarks.frameworks.trials", framework, setup, times]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def cell(results):
    """The writes of the trials, as a range, and the errors with which a run ended."""
    writes = sorted({it["writes"] for it in results})
    errors = sorted({error for it in results for error in it["errors"]})
    return " to ".join(map(str, dict.fromkeys([writes[0], writes[-1]]))) + "".join(f", {it}" for it in errors)


def main(times="3"):
    print("| Agent | " + " | ".join(case.__name__.replace("_", " ") for case in CASES) + " |")
    print("|---" * (len(CASES) + 1) + "|")
    for framework in MODULES:
        for setup, label in SETUPS.items():
            if (framework, setup) != ("langchain", "dbos"):  # DBOS has no adapter for it
                results = measure(framework, setup, times)
                print(
                    f"| {framework} {label} | " + " | ".join(map(cell, results.values())) + " |", flush=True
                )


main(*sys.argv[1:])
