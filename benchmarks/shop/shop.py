"""A seeded shop in SQLite, and the tools that both loops get."""

import random
import sqlite3
from typing import Any, Literal

from agentreach import Tool, ToolError, tool

INSTRUCTIONS = (
    "You are the assistant of a shop's staff. Use the tools to look things up and to make changes. "
    "Regions: East 华东, South 华南, North 华北, West 西部. "
    "Order statuses: pending 待发货, shipped 已发货, cancelled 已取消."
)

Region = Literal["East", "South", "North", "West"]
Status = Literal["pending", "shipped", "cancelled"]
Row = dict[str, Any]

PRODUCTS = [  # name, Chinese name, price, stock, supplier
    ("keyboard", "键盘", 249, 134, "keys@example.com"),
    ("mouse", "鼠标", 89, 412, "mice@example.com"),
    ("monitor", "显示器", 1299, 57, "screens@example.com"),
    ("headset", "耳机", 329, 76, "audio@example.com"),
    ("webcam", "摄像头", 199, 8, "cameras@example.com"),
    ("speaker", "音箱", 459, 93, "sound@example.com"),
    ("charger", "充电器", 69, 268, "power@example.com"),
    ("cable", "数据线", 19, 941, "wires@example.com"),
]
SCHEMA = """
CREATE TABLE products (product PRIMARY KEY, chinese_name, price NUMERIC, stock, supplier_email);
CREATE TABLE customers (customer_id INTEGER PRIMARY KEY, email, city, points);
CREATE TABLE orders (order_id INTEGER PRIMARY KEY, customer_id, product, quantity, amount, region, status);
CREATE TABLE refunds (order_id, amount NUMERIC);
CREATE TABLE exports (file PRIMARY KEY, orders);
CREATE TABLE mail (recipient, attachment, text);
"""
TABLES = ("products", "customers", "orders", "refunds", "exports", "mail")
MATCHING = "FROM orders WHERE region = coalesce(?, region) AND status = coalesce(?, status)"


class Shop:
    def __init__(self) -> None:
        self.db = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self.db.row_factory = sqlite3.Row
        self.written: list[tuple] = []  # the row that each write left
        self._fill()

    def _fill(self) -> None:
        draw = random.Random(7)
        self.db.executescript(SCHEMA)
        self.db.executemany("INSERT INTO products VALUES (?, ?, ?, ?, ?)", PRODUCTS)
        for number in range(1, 1501):
            city = draw.choice(["Shanghai", "Beijing", "Shenzhen", "Chengdu", "Hangzhou"])
            row = number, f"buyer{number}@example.com", city, draw.randint(100, 9000)
            self.db.execute("INSERT INTO customers VALUES (?, ?, ?, ?)", row)
        for number in range(10_001, 18_001):
            (product, _, price, *_), quantity = draw.choice(PRODUCTS), draw.randint(1, 6)
            region = draw.choice(["East", "South", "North", "West"])
            (status,) = draw.choices(["pending", "shipped", "cancelled"], [25, 70, 5])
            row = number, draw.randint(1, 1500), product, quantity, price * quantity, region, status
            self.db.execute("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def tools(self) -> list[Tool]:
        return [member for name in vars(Shop) if isinstance(member := getattr(self, name), Tool)]

    def state(self) -> list[tuple]:
        return [tuple(row) for table in TABLES for row in self.db.execute(f"SELECT * FROM {table}")]

    def _rows(self, sql: str, *values: Any) -> list[Row]:
        return [dict(row) for row in self.db.execute(sql, values)]

    def _one(self, what: str, sql: str, key: Any) -> Row:
        if rows := self._rows(sql, key):
            return rows[0]
        raise ToolError(f"There is no {what} {key}.")

    def _product(self, name: str) -> Row:
        if rows := self._rows("SELECT * FROM products WHERE lower(?) IN (product, chinese_name)", name):
            return rows[0]
        raise ToolError(f"There is no product {name}. Choose from: {', '.join(p[0] for p in PRODUCTS)}.")

    def _order(self, order_id: int) -> Row:
        return self._one("order", "SELECT * FROM orders WHERE order_id = ?", order_id)

    def _write(self, sql: str, *values: Any) -> Row:
        (row,) = self._rows(f"{sql} RETURNING *", *values)
        self.written.append(tuple(row.values()))
        return row

    @tool(risk="L0")
    def get_product(self, product: str) -> Row:
        """Look up one product: its price, its stock and its supplier's email address.

        Args:
            product: The product's name, in English or Chinese.
        """
        return self._product(product)

    @tool(risk="L0")
    def get_order(self, order_id: int) -> Row:
        """Look up one order: its customer, product, quantity, amount, region and status."""
        return self._order(order_id)

    @tool(risk="L0")
    def get_customer(self, customer_id: int) -> Row:
        """Look up one customer: their email address, city and loyalty points."""
        return self._one("customer", "SELECT * FROM customers WHERE customer_id = ?", customer_id)

    @tool(risk="L0")
    def list_low_stock(self) -> list[Row]:
        """List the products that are running low, with fewer than 20 in stock."""
        return self._rows("SELECT product, stock FROM products WHERE stock < 20")

    @tool(risk="L0")
    def list_orders(self, region: Region | None = None, status: Status | None = None) -> list[Row]:
        """List orders with their sales amounts, optionally of one region or one status."""
        return self._rows(f"SELECT * {MATCHING}", region, status)

    @tool(risk="L0")
    def list_customers(self, city: str | None = None) -> list[Row]:
        """List customers with their loyalty points, optionally of one city."""
        return self._rows("SELECT * FROM customers WHERE city = coalesce(?, city)", city)

    @tool(risk="L2")
    def set_stock(self, product: str, stock: int) -> Row:
        """Set how many of a product are in stock.

        Args:
            stock: The new total.
        """
        name = self._product(product)["product"]
        return self._write("UPDATE products SET stock = ? WHERE product = ?", stock, name)

    @tool(risk="L2")
    def set_price(self, product: str, price: float) -> Row:
        """Change the price of a product, in yuan."""
        name = self._product(product)["product"]
        return self._write("UPDATE products SET price = ? WHERE product = ?", price, name)

    @tool(risk="L2")
    def set_order_status(self, order_id: int, status: Status) -> Row:
        """Change the status of an order, to ship it or to cancel it."""
        self._order(order_id)
        return self._write("UPDATE orders SET status = ? WHERE order_id = ?", status, order_id)

    @tool(risk="L2")
    def refund_order(self, order_id: int, amount: float) -> Row:
        """Refund an amount in yuan to the customer of an order."""
        paid = self._order(order_id)["amount"]
        if not 0 < amount <= paid:
            raise ToolError(f"The refund must be above 0 and at most the order's amount, {paid}.")
        return self._write("INSERT INTO refunds VALUES (?, ?)", order_id, amount)

    @tool(risk="L1")
    def add_points(self, customer_id: int, points: int) -> Row:
        """Give a customer more loyalty points."""
        self._one("customer", "SELECT * FROM customers WHERE customer_id = ?", customer_id)
        sql = "UPDATE customers SET points = points + ? WHERE customer_id = ?"
        return self._write(sql, points, customer_id)

    @tool(risk="L1")
    def export_orders(self, region: Region | None = None, status: Status | None = None) -> Row:
        """Export orders to a CSV file, optionally of one region or one status. Returns the file's name."""
        name = "-".join(filter(None, ["orders", region, status])) + ".csv"
        return self._write(f"REPLACE INTO exports SELECT ?, count(*) {MATCHING}", name, region, status)

    @tool(risk="L1")
    def send_email(self, to: str, subject: str, body: str, attachment: str | None = None) -> str:
        """Send an email.

        Args:
            to: An email address.
            attachment: The name of a file that export_orders made.
        """
        if "@" not in to:
            raise ToolError(f"{to} is not an email address.")
        if attachment:
            self._one("exported file", "SELECT * FROM exports WHERE file = ?", attachment)
        self._write("INSERT INTO mail VALUES (?, ?, ?)", to, attachment or None, f"{subject}\n{body}")
        return f"Sent to {to}."
