"""Approve the triggers' writes ahead, so that they run unattended."""

import asyncio
from datetime import UTC, datetime, timedelta

from agentreach import Reach

# A trigger, a tool, and the bounds on its arguments. A call outside them waits for an approver.
GRANTS = [
    ("daily", "adjust_ad_keywords", {"bids.yuan": {"max": 3}}),
    ("daily", "update_stock", {}),
    ("daily", "ops_send_chat_message", {}),
    ("restock", "purchasing_send_chat_message", {}),
]


async def main(reach: Reach) -> None:
    until = datetime.now(UTC) + timedelta(days=90)
    async with reach:
        for trigger, tool, bounds in GRANTS:
            await reach.grants.create(tool, trigger=trigger, bounds=bounds, until=until)
            print(f"{trigger} may call {tool} until {until:%Y-%m-%d}.")


if __name__ == "__main__":
    asyncio.run(main(Reach.from_config()))
