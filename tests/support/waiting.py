"""Waiting for things to happen, instead of for time to pass."""

import asyncio
import inspect
import secrets
import socket
import time

# Above the ports of Ray's workers, and below those that the system gives to connections.
_PORTS = range(20_000, 32_768)
_reservations = []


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
    """A port that nothing takes between now and when a server binds it, or while it restarts."""
    while True:
        port, reservation = secrets.choice(_PORTS), socket.socket(type=socket.SOCK_DGRAM)
        try:
            # Holding the UDP port of that number keeps other test processes from choosing it.
            reservation.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return port
