"""One application, run by a release to record a store and by today's code to go on with it."""

import sqlite3
import time
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

from agentreach import Agent, Reach, Table, tool
from agentreach.core.messages import Reply, UserMessage
from agentreach.testing import ScriptedModel, call

RECORDED_AT = datetime(2027, 1, 1, 0, 30, tzinfo=UTC).timestamp()
NEXT_MORNING = RECORDED_AT + 3600  # past 09:00 in Shanghai

# The model's turns, by the request that they answer.
SCRIPTS = {
    "List the orders of 华东.": [call("list_orders", region="华东", count=5000), "They are listed."],
    "Archive them.": [call("archive", rows="$r1"), "Archived."],
    "Refund order 7.": [call("refund", order=7, amount="10.50", on="2027-01-01"), "Refunded."],
    "Ship order 8.": [call("ship", order=8), "Shipped."],
    "Which region?": [call("ask_user", question="哪个地区？"), "Thank you."],
    "Have the clerk refund order 9.": [call("clerk", task="Refund order 9."), "The clerk has answered."],
    "Refund order 9.": [call("refund", order=9, amount=3), "Refunded."],
    "Post the report.": [call("post", channel="ops", text="Good morning."), "Posted."],
    "Wait a minute.": [call("wait", seconds=60), "The time is up."],
    "Schedule the report.": [
        call("create_schedule", name="weekly", task="Post the report.", cron="0 9 * * 1"),
        "It is scheduled.",
    ],
}


class Shop:
    def __init__(self, folder, store, now):
        self.writes = []
        self.carrier_is_down = False
        began = time.monotonic()
        with closing(sqlite3.connect(folder / "shop.db")) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS stock AS SELECT 'A1' AS sku, 100 AS units")
        self.reach = Reach(
            _Model(),
            [*self._tools(), Agent("clerk", description="Handles refunds.", tools=["refund"])],
            folder=folder,
            store=store,
            clock=lambda: now + time.monotonic() - began,
            connectors=_CONNECTORS,
            routing={"keywords_only": True},
            triggers={
                "daily": {"cron": "0 9 * * *", "timezone": "Asia/Shanghai", "task": "Post the report."}
            },
        )

    def _tools(self):
        @tool(risk="L0")
        def list_orders(region: str, count: int) -> list[dict]:
            """List the orders of a region."""
            return [{"id": number, "region": region} for number in range(count)]

        @tool(risk="L2")
        def archive(rows: Table) -> int:
            """Move orders to the archive."""
            self.writes.append(("archive", len(rows)))
            return len(rows)

        @tool(risk="L2")
        def refund(order: int, amount: Decimal, on: date | None = None, reason: str = "none") -> str:
            """Refund an order."""
            self.writes.append(("refund", order, amount, on, reason))
            return "refunded"

        @tool(risk="L1")
        def ship(order: int) -> str:
            """Ship an order."""
            if self.carrier_is_down:
                raise ConnectionResetError("the carrier hung up")
            self.writes.append(("ship", order))
            return "shipped"

        def take_back(sku: str, units: int) -> None:
            self.writes.append(("restock", sku, -units))

        @tool(risk="L1", undo=take_back)
        def restock(sku: str, units: int) -> str:
            """Add to the stock of a product."""
            self.writes.append(("restock", sku, units))
            return "restocked"

        @tool(risk="L1")
        def post(channel: str, text: str) -> str:
            """Post a message."""
            self.writes.append(("post", channel))
            return "posted"

        @tool(risk="L0")
        def ping() -> str:
            """Check the connection."""
            return "pong"

        return [list_orders, archive, refund, ship, restock, post, ping]


class _Model(ScriptedModel):
    async def reply(self, request):
        """Plays the script of the latest request, so that tasks of one session can differ."""
        for place, message in reversed(list(enumerate(request.messages))):
            asked = [key for key in SCRIPTS if isinstance(message, UserMessage) and key in message.text]
            if asked:
                earlier = [""] * sum(isinstance(it, Reply) for it in request.messages[:place])
                return await ScriptedModel(*earlier, *SCRIPTS[asked[0]]).reply(request)
        raise AssertionError(f"No script answers {request.messages}")


# None of these addresses is called. They are here for the contracts of their tools.
_CONNECTORS = {
    "shop": {"type": "sql", "url": "sqlite:///shop.db", "allow_changes": True},
    "files": {"type": "files", "folders": ["."]},
    "export": {"type": "export", "folder": "."},
    "mail": {
        "type": "email",
        "host": "127.0.0.1",
        "imap_host": "127.0.0.1",
        "username": "reach",
        "password": "never-sent-anywhere",
        "sender": "reach@example.com",
    },
    "chat": {"type": "chat", "platform": "slack", "url": "http://127.0.0.1/services/T0/B0/never-called"},
    "api": {"type": "http", "hosts": ["127.0.0.1"]},
}
