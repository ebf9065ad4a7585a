"""A support desk over SQLite. It looks orders up, and refunds them once a person approves.

    rayagent chat actors/support.py

The database is SUPPORT_DATABASE, or support.db. It gets a few sample orders on first use.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from rayagent import Agent, ToolContext, tool

DATABASE = Path(os.environ.get("SUPPORT_DATABASE", "support.db")).resolve()

Row = dict[str, Any]

_SETUP = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY,
    customer TEXT NOT NULL COLLATE NOCASE,
    item TEXT NOT NULL,
    status TEXT NOT NULL,
    paid_cents INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS refunds (
    id INTEGER PRIMARY KEY,
    idempotency_key TEXT NOT NULL UNIQUE,
    order_id INTEGER NOT NULL REFERENCES orders,
    cents INTEGER NOT NULL CHECK (cents > 0),
    reason TEXT NOT NULL
);
INSERT INTO orders SELECT * FROM (VALUES
    (7, 'customer1@example.com', 'Teapot', 'delivered', 4200),
    (8, 'customer1@example.com', 'Six cups', 'shipped', 2700),
    (9, 'customer2@example.com', 'Kettle', 'delivered', 6500)
) WHERE NOT EXISTS (SELECT * FROM orders);
COMMIT;
"""


@tool(effect="read")
def find_orders(customer: str) -> list[Row]:
    """List a customer's orders.

    Args:
        customer: Their email address.
    """
    with _transaction() as database:
        return _select(database, "SELECT * FROM orders WHERE customer = ?", customer)


@tool(effect="read")
def order(order_id: int) -> Row:
    """Look an order up, with its refunds and the amount that can still be refunded."""
    with _transaction() as database:
        return _order(database, order_id)


def find_refund(ctx: ToolContext) -> Row | None:
    """Asked when a refund's worker is lost: its key shows whether the money moved."""
    with _transaction() as database:
        return _receipt(database, ctx.idempotency_key)


# A customer who asks in two chats gets one refund. After a day, the same amount is a new request.
@tool(
    approval=True,
    once_per=["order_id", "cents"],
    once_for=timedelta(days=1),
    verify=find_refund,
    timeout=30,
)
def refund(ctx: ToolContext, order_id: int, cents: Annotated[int, Field(gt=0)], reason: str) -> Row:
    """Refund all or part of an order. A person approves it first."""
    with _transaction() as database:
        if earlier := _receipt(database, ctx.idempotency_key):
            return earlier
        if cents > (left := _order(database, order_id)["refundable_cents"]):
            raise ValueError(f"Only {left} cents of order {order_id} can still be refunded.")
        added = database.execute(
            "INSERT INTO refunds (idempotency_key, order_id, cents, reason) VALUES (?, ?, ?, ?)",
            (ctx.idempotency_key, order_id, cents, reason),
        )
        return {"refund_id": added.lastrowid, "order_id": order_id, "cents": cents}


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(DATABASE, timeout=20)) as database, database:
        database.row_factory = sqlite3.Row
        database.executescript(_SETUP)
        # Locked from the start, or two sessions could each refund the same remainder.
        database.execute("BEGIN IMMEDIATE")
        yield database


def _select(database: sqlite3.Connection, query: str, value: int | str) -> list[Row]:
    return [dict(row) for row in database.execute(query, (value,))]


def _order(database: sqlite3.Connection, order_id: int) -> Row:
    orders = _select(database, "SELECT * FROM orders WHERE id = ?", order_id)
    if not orders:
        raise LookupError(f"There is no order {order_id}.")
    refunds = _select(database, "SELECT cents, reason FROM refunds WHERE order_id = ?", order_id)
    left = orders[0]["paid_cents"] - sum(each["cents"] for each in refunds)
    return orders[0] | {"refunds": refunds, "refundable_cents": left}


def _receipt(database: sqlite3.Connection, key: str) -> Row | None:
    query = "SELECT id AS refund_id, order_id, cents FROM refunds WHERE idempotency_key = ?"
    return next(iter(_select(database, query, key)), None)


agent = Agent(
    "support",
    model=os.environ.get("RAYAGENT_MODEL") or "openai:gpt-6.2-sol",
    instructions=(
        "You work at a shop's support desk. Look an order up before you speak of it or refund it. "
        "Amounts are in cents. Say that a refund was made only once you have its refund_id."
    ),
    tools=[find_orders, order, refund],
    on_unknown="ask",
)
