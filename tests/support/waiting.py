"""Waiting for things to happen, instead of for time to pass."""

import asyncio
import inspect
import socket
import time


async def until(condition, timeout=150):
    """Poll a sync or async condition, and return its first truthy value."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"After {timeout} s, {condition} still gives {value!r}.")
        await asyncio.sleep(0.02)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
