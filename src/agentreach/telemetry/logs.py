"""One line for each task, call and wait, and the format that a server writes its logs in."""

import logging
import sys
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentreach.core.errors import ConfigError
from agentreach.core.events import CallFinished, Event, TaskEnded, TaskStarted, WaitOpened, WaitSettled
from agentreach.core.masking import Scrubber
from agentreach.core.state import TaskState
from agentreach.core.views import receipt_entry
from agentreach.telemetry.calls import call_ended_by, tool_label

log = logging.getLogger("agentreach")

_TALKATIVE = ("mcp", "httpx2", "httpcore2")  # a line for each request, with its URL or session id

Fields = MutableMapping[str, Any]


@dataclass(slots=True)
class Line:
    """A log message that reads well in any format, and that ours takes apart into its fields."""

    event: str
    fields: dict[str, Any]

    def __str__(self) -> str:
        return " ".join([self.event, *(f"{key}={value!r}" for key, value in self.fields.items())])


def log_commit(state: TaskState, new: Sequence[Event]) -> None:
    if state.outage.failures:  # a warning, or a program that waits for its task would seem to hang
        for event in new:
            if isinstance(event, WaitOpened) and event.wait.kind == "timer":
                log.warning("Task %s waits. %s", state.id, event.wait.reason)
    if log.isEnabledFor(logging.INFO):
        for event in new:
            if line := _line(state, event):
                line.fields = {"task_id": state.id} | {k: v for k, v in line.fields.items() if v is not None}
                log.info(line)


def _line(state: TaskState, event: Event) -> Line | None:
    match event:
        case TaskStarted():
            return Line("task_started", {"principal": event.principal.id, "origin": event.origin})
        case TaskEnded():
            tokens = state.usage.input_tokens + state.usage.output_tokens
            cost = {"seconds": round(event.at - state.started.at, 3), "tokens": tokens or None}
            return Line("task_ended", {"status": event.status, "code": event.code or None} | cost)
        case CallFinished() if call := call_ended_by(state, event):
            receipt = receipt_entry(state, call)
            told = ("call_id", "risk", "status", "code", "attempts", "seconds")
            return Line("call_finished", {"tool": tool_label(call)} | {k: getattr(receipt, k) for k in told})
        case WaitOpened(wait=wait):
            return Line(
                "wait_opened", {"wait_id": wait.id, "kind": wait.kind, "rule": wait.rule, "tool": wait.tool}
            )
        case WaitSettled():
            return Line(
                "wait_settled", {"wait_id": event.wait_id, "decision": event.decision, "by": event.by}
            )
    return None


def configure_logs(scrubber: Scrubber, level: str | int = "info", json: bool = False) -> None:
    """Send all of this process's logging to stderr, without the credentials that the scrubber knows."""
    import structlog
    from structlog.stdlib import ProcessorFormatter

    number = level if isinstance(level, int) else logging.getLevelNamesMapping().get(level.upper())
    if number is None:
        raise ConfigError(f'There is no log level "{level}". Use debug, info, warning or error.')

    def scrub(_: object, __: str, fields: Fields) -> Fields:
        return {key: _scrubbed(value, scrubber) for key, value in fields.items()}

    console = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), sort_keys=False, pad_event_to=14)
    render: Any = structlog.processors.JSONRenderer(ensure_ascii=False) if json else console
    add_time = structlog.processors.TimeStamper(fmt="iso")
    formatter = ProcessorFormatter(
        foreign_pre_chain=[structlog.stdlib.ExtraAdder(), _without_color_message],
        processors=[
            structlog.stdlib.add_log_level,
            structlog.stdlib.add_logger_name,
            add_time,
            ProcessorFormatter.remove_processors_meta,
            structlog.processors.format_exc_info,  # as text, and so before scrubbing
            scrub,
            render,
        ],
    )

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            """Each call has three lines of ours, and they need few of the processors."""
            if not isinstance(line := record.msg, Line):
                return formatter.format(record)
            values = " ".join(map(str, line.fields.values()))
            fields = line.fields if scrubber.text(values) == values else _scrubbed(line.fields, scrubber)
            about = {"level": record.levelname.lower(), "logger": record.name}
            return str(render(None, "", add_time(None, "", {"event": line.event, **fields, **about})))

    handler = _Stderr()
    handler.setFormatter(Formatter())
    logging.basicConfig(level=number, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(number if number <= logging.DEBUG else max(number, logging.WARNING))
    structlog.configure(
        processors=[structlog.contextvars.merge_contextvars, ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )


class _Stderr(logging.StreamHandler):  # type: ignore[type-arg]
    def handleError(self, record: logging.LogRecord) -> None:
        """The standard report prints the record's arguments, past the scrubber."""
        if not isinstance(sys.exception(), OSError):
            print(f"The log call at {record.pathname}:{record.lineno} failed.", file=sys.stderr)


def _without_color_message(_: object, __: str, fields: Fields) -> Fields:
    fields.pop("color_message", None)  # uvicorn's second spelling of its message
    return fields


def _scrubbed(value: Any, scrubber: Scrubber) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, dict):
        return {scrubber.text(str(key)): _scrubbed(item, scrubber) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_scrubbed(item, scrubber) for item in value]
    return scrubber.text(str(value))
