"""The `[policy]` table."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, ImportString, PositiveFloat, PositiveInt


class PolicySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    max_records: PositiveInt = 100
    """More changed records than this in a task need an approver."""
    burst_calls: PositiveInt = 3
    """So many L2 calls within `burst_seconds` put a session in manual mode."""
    burst_seconds: PositiveFloat = 300
    """The period for `burst_calls`."""
    approval_seconds: PositiveFloat = 24 * 3600
    """How long an approval stays open."""
    rules: list[ImportString[Callable[..., Any]]] = []
    """Your own rules. In Python, the functions themselves."""
