"""Figures that a model copied from a result into a write. In a saved sequence they go stale."""

import re
from collections.abc import Iterable
from typing import Any

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.state import TaskState
from agentreach.core.views import readable

_FIGURE = re.compile(r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?", re.ASCII)
_MIN_CHARACTERS = 3  # a shorter number stands in any result by chance


def copied_figures(state: TaskState, call: CallState, arguments: Any) -> tuple[str, ...]:
    """Those of `arguments` that came from earlier results, and not from the person who asked."""
    calls = [it for turn in state.turns for it in turn.calls]
    earlier = calls[: calls.index(call)]
    written = {it for it in _figures(arguments) if len(it) >= _MIN_CHARACTERS}
    return tuple(sorted((written & _shown_by(earlier)) - _figures(state.started.request)))


def stale_figures(state: TaskState, call: CallState) -> list[str]:
    shown = _shown_by(state.calls.values()) if call.call.copied else set()
    return [figure for figure in call.call.copied if figure not in shown]


def _shown_by(calls: Iterable[CallState]) -> set[str]:
    """What a result merely echoes of its arguments is not its own."""
    return set[str]().union(
        *(
            _figures([it.outcome.data, it.outcome.summary]) - _figures(readable(it.arguments))
            for it in calls
            if it.outcome and it.succeeded
        )
    )


def _figures(value: Any) -> set[str]:
    if isinstance(value, dict | list):
        return set[str]().union(*map(_figures, value.values() if isinstance(value, dict) else value))
    found = (it.replace(",", "") for it in _FIGURE.findall(codec.as_text(value)))
    return {it.rstrip("0").rstrip(".") if "." in it else it for it in found}
