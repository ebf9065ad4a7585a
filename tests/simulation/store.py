"""A bucket in memory, reached over a network that delays, drops and repeats."""

import asyncio
from dataclasses import dataclass

from rayagent.errors import Unavailable
from tests.simulation.loop import Process

WRITES = ("put", "create", "delete")
_CLIENT_TIMEOUT = 3.0


@dataclass(slots=True)
class Request:
    sender: str
    verb: str
    key: str
    sent_at: float
    data: bytes | None = None
    fault: str | None = None
    landed_at: float | None = None
    result: object = None

    @property
    def wrote(self):
        return self.data is not None and self.landed_at is not None and self.result is not False

    def __str__(self):
        taken = " (taken)" if self.result is False else ""
        return f"{self.verb} {self.key}{taken}"


class Bucket:
    """A `Store` that any process may use. It keeps every request, for the checkers."""

    url = "simulated"

    def __init__(self, sim):
        self.objects = {}
        self.sent, self.landed = [], []
        self.down_until = 0
        self._sim = sim
        self._server = Process(sim.loop, "store")

    async def get(self, key):
        return await self._send("get", key, lambda: self.objects.get(key))

    async def put(self, key, data):
        await self._send("put", key, lambda: self.objects.update({key: data}), data)

    async def create(self, key, data):
        def create():
            absent = key not in self.objects
            self.objects.setdefault(key, data)
            return absent

        return await self._send("create", key, create, data)

    async def copy(self, source, target):
        def copy():
            if source in self.objects:
                self.objects[target] = self.objects[source]

        await self._send("put", target, copy, self.objects.get(source, b""))

    async def delete(self, key):
        await self._send("delete", key, lambda: self.objects.pop(key, None))

    async def keys(self, prefix, *, after="", limit=None):
        return await self._send(
            "list", prefix, lambda: [key for key in self.under(prefix) if key > after][:limit]
        )

    async def folders(self, prefix, *, after="", limit=None):
        def names():
            parts = (key.removeprefix(prefix).partition("/") for key in self.under(prefix))
            later = (
                name
                for name, slash, _ in parts
                if slash and (not after or name + "/" > after + "/")
            )
            return list(dict.fromkeys(later))[:limit]

        return await self._send("list", prefix, names)

    def under(self, prefix):
        return sorted(key for key in self.objects if key.startswith(prefix))

    async def _send(self, verb, key, effect, data=None):
        sim, sender = self._sim, Process.current()
        request = Request(sender.name, verb, key, sim.now, data)
        self.sent.append(request)
        request.fault = fault = sim.faults.strike_request(request)
        there, back = sim.latency(), sim.latency()
        if verb not in WRITES and not fault and sim.now >= self.down_until:
            return await _read(effect, there, back)

        if fault in ("crash before", "pause before"):
            await self._interrupt(sender, fault)
        if fault in ("409", "503") or sim.now < self.down_until:
            await asyncio.sleep(there + back)
            raise Unavailable(f"The store answered {fault or 503}.")
        if fault == "lands late":
            self._deliver(request, effect, _CLIENT_TIMEOUT + sim.faults.long_while())
            await asyncio.sleep(_CLIENT_TIMEOUT)
            raise Unavailable("The store did not answer in time.")

        self._deliver(request, effect, there)
        if fault in ("crash after", "pause after"):
            await self._interrupt(sender, fault)
        delay = sim.faults.long_while() if fault == "delayed reply" else 0
        await asyncio.sleep(there + back + delay)
        if fault == "lost reply":
            raise Unavailable("The connection to the store broke.")
        # The S3 client sends it again by itself, and finds the key taken.
        return False if fault == "resent" and verb == "create" else request.result

    async def _interrupt(self, sender, fault):
        if fault.startswith("crash"):
            sender.owner.crash()
        else:
            sender.owner.pause(self._sim.faults.long_while())
        await asyncio.sleep(0)

    def _deliver(self, request, effect, delay):
        def land():
            request.result, request.landed_at = effect(), self._sim.now
            if request.verb in WRITES:
                self.landed.append(request)
                self._sim.note(request, who=request.sender)
            if request.wrote:
                self._sim.observe(request)

        self._server.post(land, delay=delay)


async def _read(effect, there, back):
    """The common case, on one timer: it sees the bucket as it was at one end of the trip."""
    if there > back:
        await asyncio.sleep(there + back)
        return effect()
    result = effect()
    await asyncio.sleep(there + back)
    return result
