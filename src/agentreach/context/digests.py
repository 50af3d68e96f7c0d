"""Summarising early history. It is taken from the journal, so it costs no model turn and invents nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence

from agentreach.core.calls import CallState, Turn
from agentreach.core.codec import clip
from agentreach.core.events import Digest
from agentreach.core.state import TaskState, handle_number
from agentreach.core.views import one_line
from agentreach.registry.task_tools import CALL_TOOL

_LISTING = f"list_results(first), through {CALL_TOOL}, tells what each is."


def digest_of(earlier: Digest | None, tasks: Sequence[TaskState], dropped: int, characters: int) -> Digest:
    """Adds to `earlier` all of `tasks`, but of the last of them only the turns before `dropped`."""
    digested = tasks[0] if earlier else None  # it made that digest, which has the history that it came with
    earlier = earlier or Digest()
    said = list(earlier.said)
    noted = list(earlier.noted)
    calls = list[CallState]()
    for task in tasks:
        is_current = task is tasks[-1]
        for message in () if task is digested else task.started.history:
            (said if message.role == "user" else noted).append(message.content)
        if not is_current and task.started.plan is None:
            said.append(task.started.request)
            calls += task.uploads
        start = task.compaction.dropped if task.compaction else 0
        for turn in task.turns[start : dropped if is_current else None]:
            said += _said_in(turn)
            noted += [turn.reply.text] if turn.reply and turn.reply.text and not turn.returned else []
            calls += turn.calls
    done = [call for call in calls if call.handle or (call.writes and call.succeeded)]
    writes = [one_line(call) for call in calls if call.writes and (call.succeeded or call.in_doubt)]
    return Digest(
        said=_ends(said, characters * 4 // 10),
        noted=_latest(noted, characters * 2 // 10),
        counts=dict(Counter(earlier.counts) + Counter(call.tool for call in done)),
        writes=_latest([*earlier.writes, *writes], characters * 3 // 10),
        reads=_latest(
            [*earlier.reads, *(one_line(call) for call in done if not call.writes)], characters // 10
        ),
        last_handle=max([earlier.last_handle, *(handle_number(call.handle) for call in done if call.handle)]),
    )


def render_digest(digest: Digest) -> str:
    counts = ", ".join(f"{tool} ×{count}" for tool, count in digest.counts.items())
    sections = {
        "People said": digest.said,
        "You noted": digest.noted,
        "Calls that succeeded": [counts] if counts else [],
        "Latest writes": digest.writes,
        "Latest reads": digest.reads,
    }
    lines = ["Earlier history is summarised here."]
    for title, items in sections.items():
        lines += [f"{title}:", *(f"- {item}" for item in items)] if items else []
    if digest.last_handle:
        lines.append(f"Results $r1 to $r{digest.last_handle} are all kept; {_LISTING}")
    return "\n".join(lines)


def _said_in(turn: Turn) -> list[str]:
    by_people = [call for call in turn.calls if call.outcome and call.outcome.source == "person"]
    return [one_line(call, 400) for call in by_people if not call.writes] + (
        [] if turn.returned else turn.notes
    )


def _latest(lines: Iterable[str], characters: int) -> tuple[str, ...]:
    kept: list[str] = []
    for line in reversed([clip(line, max(characters // 2, 200)) for line in lines]):
        if kept and sum(map(len, kept)) + len(line) > characters:
            break
        kept.append(line)
    return tuple(reversed(kept))


def _ends(lines: list[str], characters: int) -> tuple[str, ...]:
    """The first and the latest: people state their preferences at the start."""
    lines = list(dict.fromkeys(lines))
    first = _latest(reversed(lines), characters // 2)[::-1]
    return first + _latest(lines[len(first) :], characters - sum(map(len, first)))
