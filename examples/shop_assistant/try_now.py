"""Run the daily task without waiting for 09:00, then send a stock.low event."""

import asyncio
import uuid

from agentreach import Reach, Task


def show(task: Task) -> None:
    print(f"{task.request} {task.status}: {task.result or task.error or ''}")
    for entry in task.receipt:
        print(f"  {entry.tool}: {entry.status}")
    for wait in task.waits:
        print(f"  {wait.kind} {wait.id}: {wait.reason}")


async def main(reach: Reach) -> None:
    daily = reach.settings.triggers["daily"]
    event = {"type": "stock.low", "source": "warehouse", "data": {"sku": "CUP-1", "stock": 6}}
    async with reach:
        show(await reach.run(daily["task"], agent=daily["agent"], origin="automatic", trigger="daily"))
        emitted = await reach.emit(event | {"id": str(uuid.uuid4())})
        for task_id in emitted.task_ids:
            show(await reach.wait(task_id))


if __name__ == "__main__":
    asyncio.run(main(Reach.from_config()))
