"""The `[policy]` table."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, ImportString, PositiveFloat, PositiveInt


class PolicySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    max_records: PositiveInt = 100
    """A task that changes more records than this needs an approver."""
    max_rows_out: PositiveInt = 100
    """A task that sends more rows than this to outside destinations needs an approver."""
    known_destinations: list[str] = []
    """Patterns of the addresses, hosts and accounts that any tool may send to, such as `*@partner.com`."""
    internal_destinations: list[str] = []
    """Patterns of your organisation's own destinations. They are known, and `max_rows_out` does not apply."""
    burst_calls: PositiveInt = 3
    """This many L2 calls within `burst_seconds` put a session in manual mode."""
    burst_seconds: PositiveFloat = 300
    """The time window for `burst_calls`."""
    approval_seconds: PositiveFloat = 24 * 3600
    """How long an approval waits for a decision before it expires."""
    rules: list[ImportString[Callable[..., Any]]] = []
    """Your own policy rules. In Python, pass the functions themselves."""
