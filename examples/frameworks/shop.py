"""The tools of all three examples. They are plain functions, and know nothing of Agent-Reach."""

REQUEST = "How much were the East region's orders in all? Then refund order 7."
RISK = {"list_orders": "L0"}  # `refund` declares nothing, so it is L2 and a person must confirm it

# With no model named, a script stands in for one: these calls, and then an answer.
SCRIPT = [
    ("list_orders", {"region": "East"}),
    ("query_result", {"sql": "SELECT sum(amount) AS total FROM r1"}),
    ("refund", {"order": 7}),
]


def list_orders(region: str) -> list[dict]:
    """List the orders of a region."""
    return [{"id": number, "region": region, "amount": number % 90} for number in range(20_000)]


def refund(order: int) -> str:
    """Refund an order."""
    print(f"Refunding order {order}.")
    return "refunded"


def confirms(tool, arguments):
    return input(f"Run {tool} with {arguments}? [y/N] ").strip().lower() == "y"
