"""People and programs that use a session through its public handle, and log what they are told."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from rayagent import Conflict, Document, Image, Model, NotFound, Session, Unavailable
from rayagent.core.commands import Address
from rayagent.session.service import forking
from rayagent.storage.layout import folder_name
from tests.simulation.loop import Gone
from tests.simulation.model import PATHS

_PICTURE = b"\x89PNG\r\n\x1a\n"
_TIMEOUT = 6


@dataclass(slots=True)
class Exchange:
    """One request, as its sender knows it."""

    verb: str
    subject: str
    detail: object
    asked_at: float
    answered_at: float | None = None
    result: object = None
    error: Exception | None = None

    @property
    def acknowledged(self):
        return self.answered_at is not None and self.error is None


@dataclass(slots=True)
class Reading:
    """The events that one reader got, each with the time, over all its connections."""

    turn_id: str | None = None
    seen: list = field(default_factory=list)
    complete: bool = False

    @property
    def cursor(self):
        return self.seen[-1][1].cursor if self.seen else None


class Client:
    """All who use one session. Each request goes to whichever runtime it happens to reach."""

    def __init__(self, sim, agent, session_id, tenant):
        self.id, self.address = session_id, Address(agent, session_id, tenant or "")
        self.tenant, self.folder = tenant, folder_name(session_id)
        self.prefix = f"tenants/{tenant}/" * bool(tenant) + f"sessions/{agent}/{self.folder}/"
        self.story = sim.history[self.folder]
        self.parent = self.intent = None
        """For a sub-agent: the client of its parent, and the fact there that names it."""
        self.source = None
        """For a fork: the client of the session that it branches from."""
        self.log, self.readings = [], []
        self._sim, self._random = sim, sim.random
        self._readers = []
        self._active, self._alertness = False, 0

    @property
    def root(self):
        return self.parent.root if self.parent else self

    @property
    def children(self):
        return [each for each in self._sim.clients if each.parent is self]

    @property
    def descendants(self):
        return [each for child in self.children for each in (child, *child.descendants)]

    @property
    def inheritance(self):
        """For a fork: the facts of its source, up to the end of the turn that it starts from."""
        source, [forked] = self.source.story, self.story.of("Forked")[:1]
        if before := forked["heritage"]["point"].get("before"):
            [point] = source.of("TurnStarted", turn=before) + source.of("Steered", input=before)
            return [each for each in source.life_of(point) if each.position < point.position]
        [point] = source.of("TurnEnded", turn=forked["heritage"]["point"]["turn_id"])
        return [each for each in source.life_of(point) if each.position <= point.position]

    def exchanges(self, *verbs):
        return [each for each in self.log if each.verb in verbs and each.acknowledged]

    async def bustle(self, seconds):
        """Act at random, without waiting for one request before making the next."""
        random, end = self._random, self._sim.now + seconds
        weights = {
            self.send: 10,
            self.answer: 8,
            self.cancel: 3,
            self.repeat: 2,
            self.wait: 2,
            self.follow_turn: 2,
            self.compact: 1,
            self.delete: random.choice([0, 0, 1, 2]),
        }
        weights_of = {
            "workspace": {self.put_file: 6, self.delete_file: 1, self.file: 2},
            "agents": {self.meddle: random.choice([0, 3])},
            "timers": {self.schedule: 6, self.cancel_timer: 2},
            "slow": {self.background: 4, self.cancel_call: 3},
            "forks": {self.fork: 0 if self.source else 5, self.regenerate: 4},
            "fallbacks": {self.retry: 4},
            "history": {self.edit: 5, self.import_messages: 1},
        }
        for feature in self._sim.features:
            weights |= weights_of.get(feature, {})
        self._active, self._alertness = True, random.choice([0, 0.15, 0.4])
        if random.random() < 0.6:
            self._readers.append(asyncio.create_task(self.follow()))
        action = self.import_messages if "history" in self._sim.features else self.send
        while self._sim.now < end:
            asyncio.create_task(action())  # noqa: RUF006  The loop holds every task.
            await asyncio.sleep(
                min(random.uniform(0, random.choice([0.1, 2, 5])), end - self._sim.now)
            )
            [action] = random.choices(list(weights), list(weights.values()))
        self._active = False
        for reader in self._readers:
            reader.cancel()

    def react(self, fact):
        """Now and then, act just when a fact was stored: chance alone seldom finds the moment."""
        root, random = self.root, self._random
        can_be_retried = "fallbacks" in self._sim.features and fact.get("status") == "failed"
        is_rare = fact.get("outcome") == "background" or can_be_retried
        alertness = 0.5 if is_rare else root._alertness
        if not (root._active and self._sim.features) or random.random() > alertness:
            return
        turns = root.story.of("TurnStarted")
        cancel = partial(root.cancel, turns[-1]["turn"] if turns else None)
        match fact.type:
            case "CallStarted" if "path" in fact["arguments"]:
                actions = [partial(self.put_file, fact["arguments"]["path"])]
            case "CallStarted" if "child" in fact or "script" in fact or self.parent:
                actions = [cancel, cancel, root.delete]
            case "CallStarted" if "slow" in self._sim.features:
                actions = [partial(self.background, fact["call"]), cancel]
            case "CallEnded" if fact["outcome"] == "background":
                actions = [partial(self.cancel_call, fact["call"]), cancel]
            case "CallHeld" | "ChildReported" | "DoubtShared":
                actions = [root.answer, root.answer, self.answer, cancel, self.delete]
            case "InputAccepted" if "source" in fact:
                actions = [partial(self.cancel, fact.turn_id)]
            case "TurnEnded" if "fallbacks" in self._sim.features and "error" in fact:
                actions = [root.retry]
            case "TimerSet":
                actions = [partial(self.cancel_timer, fact["timer"])]
            case "TurnEnded" if "forks" in self._sim.features and not (self.parent or self.source):
                actions = [self.fork, self.regenerate]
            case _:
                return
        self._sim.meanwhile(_after(random.choice([0, 0.1, 0.5]), random.choice(actions)))

    async def send(self, text=None, when_busy=None, site=None, key=None):
        random = self._random
        text = text or f"[{self._sim.name('input')}]"
        when_busy = when_busy or random.choice(["queue", "queue", "steer", "interrupt", "reject"])
        content = [text, Image(_PICTURE + text.encode())] if text.endswith("7]") else text
        if "files" in self._sim.features and text.endswith(("2]", "6]")):
            content = [text, Document(text.encode(), name="upload.txt")]
        if self._sim.is_stormy and self._sim.deployment and text.endswith(("1]", "4]")):
            key = text[-2]

        async def send(session):
            # Only a runtime that has the agent can take a model for it.
            has_key = key and session._backend.registry.agents
            model = Model("simulated", api_key=key) if has_key else None
            options = {"when_busy": when_busy, "model": model, "secrets": self._secrets(session)}
            return (await session.send(content, request_id=text, **options)).id

        return await self._insist("send", text, when_busy, send, site)

    async def repeat(self):
        if sent := [each for each in self.log if each.verb == "send"]:
            await self.send(self._random.choice(sent).subject)

    async def cancel(self, turn_id=None, site=None):
        if turn_id := turn_id or self._recent_turn():
            await self._insist("cancel", turn_id, None, lambda s: s.turn(turn_id).cancel(), site)

    async def delete(self, site=None):
        await self._insist("delete", "", None, Session.delete, site)

    async def status(self, site=None):
        return await self._ask("status", "", None, Session.status, site)

    async def messages(self):
        return await self._sim.sites[0].process.call(self._session(self._sim.sites[0]).messages())

    async def answer(self):
        """Answer all that waits, sometimes twice and to the contrary."""
        if status := await self.status():
            kinds = {each.call_id: "settlement" for each in status.unknown_effects}
            kinds |= {each.call_id: each.kind for each in status.pending}
            answers = [*kinds.items()] * self._random.choice([1, 1, 1, 2])
            await asyncio.gather(*(self._answer(*each) for each in answers))

    async def compact(self):
        await self._ask("compact", "", None, lambda session: _briefly(session.compact))

    async def wait(self):
        if turn_id := self._recent_turn():
            await self._ask("wait", turn_id, None, lambda s: _briefly(s.turn(turn_id).wait))

    async def put_file(self, path=None, site=None):
        path, text = path or self._random.choice(PATHS), f"<{self._sim.name('upload')}>."
        await self._insist("put_file", path, text, lambda s: s.put_file(path, text), site)

    async def delete_file(self):
        path = self._random.choice(PATHS)
        await self._insist("delete_file", path, None, lambda session: session.delete_file(path))

    async def file(self, path=None):
        path = path or self._random.choice(PATHS)
        return await self._ask("file", path, None, lambda session: session.file(path))

    async def schedule(self, **when):
        text = f"[{self._sim.name('timer')}]"
        when = when or self._random.choice(
            [{"delay": 0}, {"delay": 1}, {"delay": 3}, {"delay": 12}, {"cron": "* * * * *"}]
        )
        return await self._insist(
            "schedule", text, when, lambda session: session.schedule(text, request_id=text, **when)
        )

    async def cancel_timer(self, timer=None):
        if timer := timer or self._recent("TimerSet", "timer"):
            await self._insist("cancel_timer", timer, None, lambda s: s.cancel_timer(timer))

    async def background(self, call=None):
        if call := call or self._recent("CallStarted", "call"):
            await self._insist(
                "background", call, None, lambda session: session.move_to_background(call)
            )

    async def cancel_call(self, call=None):
        if call := call or self._recent("CallEnded", "call", outcome="background"):
            await self._insist("cancel_call", call, None, lambda session: session.cancel_call(call))

    async def deliver(self, call_id, order, seconds):
        """As an outside job does, until its result is taken or refused."""
        await asyncio.sleep(seconds)
        while True:
            exchange = await self._exchange(
                "result", call_id, order, lambda s: s.respond(call_id, f"Did order {order}."), None
            )
            if not isinstance(exchange.error, Gone | Unavailable):
                return
            await asyncio.sleep(1)

    async def regenerate(self):
        name = self._sim.name("again")

        async def regenerate(session):
            return (await session.regenerate(request_id=name)).id

        return await self._insist("regenerate", name, None, regenerate)

    async def retry(self):
        name = self._sim.name("retry")

        async def retry(session):
            return (await session.retry(request_id=name)).id

        return await self._insist("retry", name, None, retry)

    async def import_messages(self):
        asked = {"id": "old", "function": {"name": "mail", "arguments": '{"order": -1}'}}
        messages = [
            {"role": "user", "content": f"[imported into {self.id}]"},
            {"role": "assistant", "tool_calls": [asked]},
            {"role": "tool", "tool_call_id": "old", "content": "Sent."},
            {"role": "assistant", "content": "It is sent."},
        ]
        await self._insist("import", "", None, lambda session: session.import_messages(messages))

    async def edit(self):
        """As the AI SDK's route does it."""
        if not (sent := self.exchanges("send")[-3:]):
            return
        text = self._random.choice(sent).subject

        async def rewind(session):
            backend = session._backend
            if command := await forking.prepare_rewind(backend.store, self.address, text):
                await backend.submit(self.address, command)

        await self._ask("edit", text, None, rewind)
        await self.send()

    async def fork(self):
        if not self.story.of("TurnEnded"):
            return None
        turn_id = self._random.choice([None, self._recent_turn()])
        fork = self._sim.add_client("fork", self.tenant)
        fork.source = self
        where = (
            self._random.choice(["turn", "before"]) if "history" in self._sim.features else "turn"
        )

        async def request(session):
            return (await session.fork(fork.id, **{where: turn_id})).id

        if await self._insist("fork", fork.id, turn_id, request):
            await fork.status()
            if self._active:
                await fork.bustle(1)
        return fork

    async def meddle(self):
        """Go to a sub-agent's own session, behind its parent's back."""
        if below := self.descendants[-3:]:
            child = self._random.choice(below)
            if turn_id := child._recent("TurnStarted", "turn"):
                await self._random.choice([child.answer, partial(child.cancel, turn_id)])()
            if self._random.random() < 0.4:
                await child.delete()

    async def follow(self):
        self.readings.append(reading := Reading())
        while True:
            await self._read(reading, lambda session: session.events(reading.cursor))

    async def follow_turn(self):
        if self._active and (turn_id := self._recent_turn()):
            self._readers.append(asyncio.current_task())
            self.readings.append(reading := Reading(turn_id))
            for _ in range(2):
                if await self._read(reading, lambda s: s.turn(turn_id).events(reading.cursor)):
                    return

    async def catch_up(self, reading, site):
        async def read(session):
            async for event in session.events(reading.cursor, follow=False):
                reading.seen.append((self._sim.now, event))

        await site.process.call(read(self._session(site)))
        reading.complete = True

    async def _answer(self, call_id, kind):
        yes = self._random.random() < 0.7
        request = {
            "approval": lambda session: (session.approve if yes else session.deny)(call_id),
            "result": lambda session: session.respond(call_id, f"The user says {yes}."),
            "settlement": lambda session: session.settle(call_id, yes),
            "secrets": lambda session: session.resume(secrets=self._secrets(session)),
        }[kind]
        await self._insist(kind, call_id, yes, request)

    async def _read(self, reading, events_of):
        """One connection, which the reader may drop. True if the events came to their end."""
        sim = self._sim

        async def read(session):
            async with asyncio.timeout(self._random.uniform(0, _TIMEOUT)):
                async for event in events_of(session):
                    reading.seen.append((sim.now, event))

        site = self._any_site()
        with suppress(TimeoutError, Gone, Unavailable, NotFound):
            await site.process.call(read(self._session(site)))
            return True
        await asyncio.sleep(1)
        return False

    async def _insist(self, verb, subject, detail, request, site=None):
        """Send it again for as long as it may have been lost."""
        while True:
            exchange = await self._exchange(verb, subject, detail, request, site)
            if not (self._active and isinstance(exchange.error, Gone | Unavailable)):
                return exchange.result
            await asyncio.sleep(self._random.uniform(0.2, 4))
            if not self._active:
                return None

    async def _ask(self, verb, subject, detail, request, site=None):
        return (await self._exchange(verb, subject, detail, request, site)).result

    async def _exchange(self, verb, subject, detail, request, site):
        sim, site = self._sim, site or self._any_site()
        self.log.append(exchange := Exchange(verb, subject, detail, sim.now))
        what = " ".join(str(part) for part in (verb, subject, detail) if part not in ("", None))
        sim.note(f"asks {site.process.name}: {what}", who=self.id)
        try:
            exchange.result = await site.process.call(request(self._session(site)))
        except (Gone, Unavailable, Conflict, NotFound) as error:
            exchange.error = error
        exchange.answered_at = sim.now
        told = getattr(exchange.result, "status", exchange.result) or "done"
        if exchange.error:
            told = getattr(exchange.error, "code", "no answer")
        sim.note(f"hears of {what}: {told}", who=self.id)
        return exchange

    def _secrets(self, session):
        if "secrets" in self._sim.features and session._backend.registry.agents:
            return {"token": f"hush {self.root.id} {self._sim.name('secret')}"}
        return None

    def _session(self, site):
        return Session(site.service, self.address.agent, self.id, tenant=self.tenant)

    def _any_site(self):
        """Mostly the first, as a load balancer that favours one cluster would choose."""
        sites = self._sim.sites
        return sites[0] if self._random.random() < 0.4 else self._random.choice(sites)

    def _recent(self, type, field, **fields):
        """An id that a reader of the events would have seen."""
        facts = self.story.of(type, **fields)[-2:]
        return self._random.choice(facts)[field] if facts else None

    def _recent_turn(self):
        sent = self.exchanges("send")[-2:]
        return self._random.choice(sent).result if sent else None


async def _after(seconds, action):
    await asyncio.sleep(seconds)
    await action()


async def _briefly(wait):
    with suppress(TimeoutError):
        async with asyncio.timeout(_TIMEOUT):
            return await wait()
