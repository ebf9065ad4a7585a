"""A support desk over SQLite. It looks orders up, and refunds them once a person approves.

    rayagent chat actors/support.py

The database is SUPPORT_DATABASE, or support.db. It gets a few sample orders on first use. An
application that knows its customer sends their address as metadata={"customer": ...}.
"""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated, Any

from pydantic import Field

from rayagent import Agent, ToolContext, tool

DATABASE = Path(os.environ.get("SUPPORT_DATABASE", "support.db")).resolve()
MODEL = os.environ.get("RAYAGENT_MODEL") or "openai:gpt-6.2-sol"
FALLBACK_MODEL = os.environ.get("SUPPORT_FALLBACK_MODEL") or "gpt-6-luna"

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


class Pool:
    """Connections that the threads of one process take in turn."""

    def __init__(self, connections: list[sqlite3.Connection]) -> None:
        self._idle: SimpleQueue[sqlite3.Connection] = SimpleQueue()
        for each in connections:
            each.row_factory = sqlite3.Row
            self._idle.put(each)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        database = self._idle.get()
        try:
            with database:
                # Locked from the start, or two sessions could each refund the same remainder.
                database.execute("BEGIN IMMEDIATE")
                yield database
        finally:
            self._idle.put(database)


@contextmanager
def open_pool() -> Iterator[Pool]:
    connections = [sqlite3.connect(DATABASE, timeout=20, check_same_thread=False) for _ in range(4)]
    try:
        connections[0].executescript(_SETUP)
        yield Pool(connections)
    finally:
        for each in connections:
            each.close()


@tool(effect="read")
def find_orders(ctx: ToolContext[Pool], customer: str) -> list[Row]:
    """List a customer's orders.

    Args:
        customer: Their email address.
    """
    with ctx.deps.transaction() as database:
        return _select(database, "SELECT * FROM orders WHERE customer = ?", customer)


@tool(effect="read")
def order(ctx: ToolContext[Pool], order_id: int) -> Row:
    """Look an order up, with its refunds and the amount that can still be refunded."""
    with ctx.deps.transaction() as database:
        return _order(database, order_id)


def find_refund(ctx: ToolContext[Pool]) -> Row | None:
    """Asked when a refund's worker is lost: its key shows whether the money moved."""
    with ctx.deps.transaction() as database:
        return _receipt(database, ctx.idempotency_key)


# A customer who asks in two chats gets one refund. After a day, the same amount is a new request.
@tool(
    approval=True,
    once_per=["order_id", "cents"],
    once_for=timedelta(days=1),
    verify=find_refund,
    timeout=30,
)
def refund(
    ctx: ToolContext[Pool], order_id: int, cents: Annotated[int, Field(gt=0)], reason: str
) -> Row:
    """Refund all or part of an order. A person approves it first."""
    with ctx.deps.transaction() as database:
        if earlier := _receipt(database, ctx.idempotency_key):
            return earlier
        if cents > (left := _order(database, order_id)["refundable_cents"]):
            raise ValueError(f"Only {left} cents of order {order_id} can still be refunded.")
        added = database.execute(
            "INSERT INTO refunds (idempotency_key, order_id, cents, reason) VALUES (?, ?, ?, ?)",
            (ctx.idempotency_key, order_id, cents, reason),
        )
        return {"refund_id": added.lastrowid, "order_id": order_id, "cents": cents}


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


def instructions(ctx: ToolContext) -> str:
    customer = ctx.metadata.get("customer")
    return (
        "You work at a shop's support desk. Look an order up before you speak of it or refund it. "
        "Amounts are in cents. Say that a refund was made only once you have its refund_id. "
        + (f"You are speaking with {customer}." if customer else "Ask for their email address.")
    )


def no_card_numbers(ctx: ToolContext, text: str) -> str | None:
    if re.search(r"\b(\d{4}[ -]?){3}\d{4}\b", text):
        return "Please do not send card numbers here. A refund goes back to the card that paid."
    return None


shipping = Agent(
    "shipping",
    model=MODEL,
    fallback_models=[FALLBACK_MODEL],
    description="Knows delivery times, and what to do about a late parcel.",
    instructions="You answer questions about delivery, which takes 3 to 5 working days.",
    tools=[find_orders, order],
    lifespan=open_pool,
)

agent = Agent(
    "support",
    model=MODEL,
    fallback_models=[FALLBACK_MODEL],
    instructions=instructions,
    tools=[find_orders, order, refund],
    lifespan=open_pool,
    handoffs=[shipping],
    before_turn=no_card_numbers,
    on_unknown="ask",
)
