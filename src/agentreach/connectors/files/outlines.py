"""Subtotals that only have their group's name, as in the layout that Excel gives a pivot table by default.

Nothing marks such a row, so the evidence is that the whole table is groups and their sums.
"""

from collections.abc import Sequence

from agentreach.connectors.files.columns import Number

MAX_DEPTH = 4


def group_rows(amounts: Sequence[Number], total: Number | None) -> list[int]:
    """The indexes of the rows that each lead a group and equal its sum, if every row is in a group.

    `total` is the table's grand total. Each level of groups adds it to the column's sum once more.
    """
    depth = round(sum(amounts) / total) - 1 if total else 1
    if not 1 <= depth <= MAX_DEPTH:
        return []
    leaders: list[int] = []

    def end_of_group(leader: int, levels: int) -> int | None:
        leaders.append(leader)
        at = leader + 1
        members: Number = 0
        while at < len(amounts):
            members += amounts[at]
            if (end := end_of_group(at, levels - 1) if levels > 1 else at + 1) is None:
                return None
            at = end
            if members == amounts[leader] and (at == len(amounts) or amounts[at]):
                return at
        return None

    start = 0
    found: Number = 0
    while start < len(amounts):
        found += amounts[start]
        if (end := end_of_group(start, depth)) is None:
            return []
        start = end
    return leaders if total in (None, found) else []
