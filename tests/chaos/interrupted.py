"""Turns in each of the states in which a power cut can find them."""

from tests.support.bank import script, speak, together, use
from tests.support.waiting import until


class InterruptedWork:
    """Its `api` is a `Client`, or a cluster's `library`. `name` sets it apart in the ledger."""

    def __init__(self, testbed, name):
        self._ledger, self._model, self._name = testbed.ledger, testbed.model, name
        self._refunds = [f"{name}-refund-{number}" for number in range(3)]
        self._scripts = {
            "streaming": script(speak("Half of it", hold=name)),
            "writing": script(use("pay", key=f"{name}-cut", gate="never")),
            "queued": script(use("pay", key=f"{name}-queued")),
            "parked": script(together(*(use("refund", key=key) for key in self._refunds))),
        }
        self._turns = {}
        self._pending = []

    async def begin(self, api):
        await self._send(api, "parked", session="approvals")
        self._pending = (await api.wait(*self._turns["parked"]))["pending"]
        await self._send(api, "streaming", session="stream")
        await self._send(api, "writing", session="writes")
        await self._send(api, "queued", session="writes")
        await until(lambda: self._stream_requests() and self._payments("cut"))
        assert [each["arguments"]["key"] for each in self._pending] == self._refunds
        assert self._payments("queued") == 0

    async def resumes_unasked(self):
        """Asks the cluster nothing."""
        await until(lambda: self._stream_requests() == 2 and self._payments("queued"))

    async def ends_well(self, api):
        self._model.holds[self._name].set()
        parked = await api.wait(*self._turns["parked"])
        assert (parked["status"], parked["pending"]) == ("waiting", self._pending)
        assert not any(self._ledger.lines("pay", key) for key in self._refunds)
        for pending in reversed(self._pending):
            await api.approve(self._turns["parked"][0], pending["call_id"])

        endings = {state: await api.wait(*turn) for state, turn in self._turns.items()}
        assert {each["status"] for each in endings.values()} == {"completed"}
        assert endings["streaming"]["output"] == "Half of it"
        assert endings["writing"]["output"].startswith("The outcome of this call is unknown")
        assert endings["queued"]["output"] == f"receipt for {self._name}-queued"
        assert endings["parked"]["output"] == "|".join(f"refunded {key}" for key in self._refunds)
        written = ["cut", "queued", "refund-0", "refund-1", "refund-2"]
        assert [self._payments(key) for key in written] == [1] * 5
        history = await api.history(self._turns["writing"][0])
        outcomes = [each["outcome"] for each in history if each["type"] == "tool.finished"]
        assert outcomes == ["unknown", "ok"]

    async def _send(self, api, state, session):
        session = f"{self._name}-{session}"
        turn = await api.send(session, self._scripts[state], self._ledger.metadata)
        self._turns[state] = session, turn

    def _stream_requests(self):
        return len(self._model.requests_for(self._scripts["streaming"]))

    def _payments(self, key):
        return len(self._ledger.lines("pay", f"{self._name}-{key}"))
