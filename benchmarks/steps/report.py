"""The samples of a run, as a Markdown table and as JSON."""

import os
import platform
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from benchmarks.steps.measures import Figures, Row
from benchmarks.steps.roster import REACH, Contender


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass
class Report:
    contenders: list[Contender]
    samples: dict[Row, dict[Contender, list[float]]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def add(self, contender: Contender, figures: Figures) -> None:
        for row, value in figures.items():
            self.samples.setdefault(row, {}).setdefault(contender, []).append(value)

    def medians(self, row: Row) -> dict[Contender, float]:
        return {contender: median(values) for contender, values in self.samples[row].items()}

    def lead(self, row: Row) -> float | None:
        """How many times better Agent-Reach is than the best peer. Below 1 it is behind."""
        medians = self.medians(row)
        peers = [value for contender, value in medians.items() if contender.peer]
        if not peers or REACH not in medians:
            return None
        return medians[REACH] / max(peers) if row.higher_is_better else min(peers) / medians[REACH]

    def markdown(self) -> str:
        columns = [each for each in self.contenders if any(each in row for row in self.samples.values())]
        lines = [["", *(each.title for each in columns), "Lead over the best peer"]]
        lines.append(["---"] + ["---:"] * (len(columns) + 1))
        for row in self.samples:
            medians, lead = self.medians(row), self.lead(row)
            cells = [number(medians[each]) if each in medians else "" for each in columns]
            lines.append([row.title, *cells, f"{number(lead)}x" if lead else ""])
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return "\n\n".join([table, *(f"Failed: {failure}" for failure in self.failures)])

    def json(self) -> dict[str, Any]:
        return {
            "python": platform.python_version(),
            "platform": platform.platform(),
            "cores": os.cpu_count(),
            "packages": {each.name: each.packages for each in self.contenders},
            "rows": [
                {
                    "title": row.title,
                    "higher_is_better": row.higher_is_better,
                    "lead": self.lead(row),
                    "medians": {each.name: value for each, value in self.medians(row).items()},
                    "samples": {each.name: values for each, values in samples.items()},
                }
                for row, samples in self.samples.items()
            ],
            "failures": self.failures,
        }
