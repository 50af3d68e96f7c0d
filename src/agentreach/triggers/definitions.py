"""What starts a task, and which task: a `[triggers.NAME]` table, or a schedule made at run time."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from agentreach.core.zones import checked_zone, host_zone
from agentreach.i18n import phrase
from agentreach.toolkit.tools import parse_rate


class TriggerTask(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    task: str | None = Field(None, min_length=1, max_length=100_000)
    """The request that each task gets."""
    agent: str | None = None
    """The agent that runs the request, instead of the app's own model."""
    sequence: str | None = None
    """A saved sequence to run instead of a request."""
    parameters: dict[str, Any] = {}
    """The sequence's parameters."""

    @model_validator(mode="after")
    def _has_one_kind_of_work(self) -> Self:
        if (self.task is None) == (self.sequence is None):
            raise ValueError(phrase("schedule.task_or_sequence"))
        return self

    def described(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


class EventTrigger(TriggerTask):
    event: str
    """The event type to match. `*` is a wildcard."""
    source: str = "*"
    """The event source to match. `*` is a wildcard."""
    filter: str | None = None
    """A JMESPath expression on the event's data. It must be true for a task to start."""
    debounce_seconds: float = Field(0, ge=0, le=86400)
    """Wait until no event has arrived for this long, and then start one task for the latest event."""
    debounce_by: str | None = None
    """A JMESPath expression on the data. Events with different values are debounced separately."""
    rate: str | None = None
    """The maximum rate of new tasks, such as `10/min`. Further events are queued."""

    @field_validator("filter", "debounce_by")
    @classmethod
    def _is_jmespath(cls, expression: str | None) -> str | None:
        import jmespath

        try:
            jmespath.compile(expression or "@")
        except ValueError as error:
            raise ValueError(f"write JMESPath, such as stock < `10` && region == 'east'. {error}") from None
        return expression

    @field_validator("rate")
    @classmethod
    def _is_a_rate(cls, rate: str | None) -> str | None:
        if rate is not None and parse_rate(rate) is None:
            raise ValueError('write it as "10/s", "20/min" or "100/h".')
        return rate


class Timing(TriggerTask):
    cron: str | None = Field(None, max_length=500)
    """A cron expression: minute, hour, day, month and weekday."""
    at: datetime | None = None
    """The time of a single run, instead of `cron`."""
    timezone: str = Field("", validate_default=True)
    """A zone such as `Asia/Shanghai`. The default is the top-level `timezone`, or else the machine's."""
    missed: Literal["run_once", "skip"] = "run_once"
    """Whether to run once, or to skip, if runs were missed while no process was running."""
    overlap: Literal["wait", "allow"] = "wait"
    """Whether a run waits for the previous run's task to end."""

    @field_validator("at", mode="wrap")
    @classmethod
    def _is_a_time(cls, given: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        try:
            return parse(given)
        except ValueError:
            raise ValueError(phrase("schedule.bad_time", given=str(given)[:60])) from None

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        return checked_zone(name or host_zone() or "UTC")

    @model_validator(mode="after")
    def _has_a_time(self) -> Self:
        if (self.cron is None) == (self.at is None):
            raise ValueError(phrase("schedule.one_timing"))
        if self.cron is not None and next(self.runs_after(0), None) is None:
            raise ValueError(phrase("schedule.never", cron=self.cron))
        return self

    def runs_after(self, seconds: float) -> Iterator[datetime]:
        zone = ZoneInfo(self.timezone)
        if self.at:
            once = self.at if self.at.tzinfo else self.at.replace(tzinfo=zone)
            return iter([once] if once.timestamp() > seconds else [])
        return self._cron(datetime.fromtimestamp(seconds, UTC).astimezone(zone))

    def latest_run(self, after: float, until: float) -> float | None:
        first = next(self.runs_after(after), None)
        if first is None or first.timestamp() > until:
            return None
        if self.at:
            return first.timestamp()
        latest = next(
            self._cron(datetime.fromtimestamp(int(until) + 1, ZoneInfo(self.timezone)), reverse=True), first
        )
        return max(first.timestamp(), latest.timestamp())

    def _cron(self, start: datetime, reverse: bool = False) -> Iterator[datetime]:
        from cronsim import CronSim, CronSimError

        try:
            return CronSim(self.cron or "", start, reverse=reverse)
        except CronSimError as error:
            raise ValueError(phrase("schedule.bad_cron", error=error)) from None


def in_zone(timing: Mapping[str, Any], zone: str | None) -> Mapping[str, Any]:
    """With the configured zone, unless it names its own."""
    return {**timing, "timezone": zone} if zone and not timing.get("timezone") else timing
