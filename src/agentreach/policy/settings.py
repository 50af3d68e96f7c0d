"""The `[policy]` table."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, ImportString, PositiveFloat, PositiveInt


class PolicySettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    max_records: PositiveInt = 100
    burst_calls: PositiveInt = 3
    burst_seconds: PositiveFloat = 300
    approval_seconds: PositiveFloat = 24 * 3600
    rules: list[ImportString[Callable[..., Any]]] = []  # functions, or "module:function"
