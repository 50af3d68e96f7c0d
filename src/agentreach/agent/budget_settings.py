"""The `[budgets]` table."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from agentreach.core.money import checked_limit

Limit = Annotated[str, BeforeValidator(checked_limit)]


class Budget(BaseModel):
    model_config = ConfigDict(extra="forbid")

    daily: Limit | None = None
    """The most to spend in a calendar day, such as `"5 USD"`."""
    monthly: Limit | None = None
    """The most to spend in a calendar month."""


class BudgetSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    principals: dict[str, Budget] = {}
    """Each principal's budget. The name `"*"` gives one to each principal that is not listed."""
    triggers: dict[str, Budget] = {}
    """Each trigger's or schedule's budget. The name `"*"` gives one to each that is not listed."""
