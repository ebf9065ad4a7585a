"""The write supervisor's own rules, on virtual time."""

import asyncio
from contextlib import suppress

import pytest

from rayagent.core.results import Interruption, ToolResult
from rayagent.execution.supervisor import FORGOTTEN, VOID, WriteSupervisor
from rayagent.execution.work import Began, ToolWork, Waiting
from tests.simulation.stories import play, story

PAID = ToolResult("Paid.")


class Payment:
    """A supervisor with one ticket, whose call runs until the test ends it."""

    def __init__(self, slow_to_stop=False):
        self.runs, self.signals, self._slow_to_stop = 0, [], slow_to_stop
        self.outcome = asyncio.get_running_loop().create_future()
        self.supervisor = WriteSupervisor(self._run, lambda: "ticket")

    async def launch(self):
        work = ToolWork("pay", {}, None, None, 1, 1, ticket="ticket")
        return await _started(self.supervisor.launch(work, self.signals.append))

    async def rejoin(self, cancel=False):
        return await _started(self.supervisor.rejoin("ticket", cancel, self.signals.append))

    async def begin(self):
        return await self.supervisor.begin("ticket")

    async def _run(self, work, emit):
        self.runs += 1
        self.emit = emit
        while self._slow_to_stop and not self.outcome.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([self.outcome])
        return await self.outcome


async def _started(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0.1)
    return task


async def issued(**options):
    payment = Payment(**options)
    await payment.supervisor.issue()
    return payment


@pytest.mark.parametrize(("seconds", "runs"), [(29, 1), (31, 0)])
def test_a_ticket_expires(seconds, runs):
    async def script(sim, client):
        payment = await issued()
        payment.outcome.set_result(PAID)
        await asyncio.sleep(seconds)
        assert (await (await payment.launch()), payment.runs) == (PAID if runs else VOID, runs)

    play(script)


@story
async def test_a_ticket_launched_twice_runs_once_however_long_that_takes(sim, client):
    payment = await issued()
    launches = [await payment.launch(), await payment.launch()]
    await asyncio.sleep(10_000)
    payment.outcome.set_result(PAID)
    assert (await asyncio.gather(*launches), payment.runs) == ([PAID, PAID], 1)


@story
async def test_to_ask_about_an_unused_ticket_voids_it_at_once(sim, client):
    payment = await issued()
    assert (await payment.rejoin()).result() == VOID
    assert (await (await payment.launch()), payment.runs) == (VOID, 0)
    assert (await payment.rejoin()).result() == VOID


@pytest.mark.parametrize(
    "state", ["launched", "begun", "cancelled", "ended", "voided", "forgotten"]
)
def test_a_tool_is_entered_only_on_a_ticket_that_is_still_good(state):
    async def script(sim, client):
        payment = await issued(slow_to_stop=True)
        if state == "voided":
            await payment.rejoin()
        launched = await payment.launch()
        if state == "begun":
            assert await payment.begin()
        elif state == "cancelled":
            await payment.rejoin(cancel=True)
        elif state == "ended":
            payment.outcome.set_result(PAID)
            await launched
        elif state == "forgotten":
            payment.supervisor.forget("ticket")
        is_entered = await payment.begin()
        payment.outcome.cancel()
        return is_entered

    assert play(script) == (state == "launched")


@pytest.mark.parametrize("began", [False, True])
@pytest.mark.parametrize("how", ["cancelled", "lost", "raises"])
def test_only_the_supervisor_says_whether_an_interrupted_call_began(how, began):
    async def script(sim, client):
        payment = await issued()
        launched = await payment.launch()
        if began:
            await payment.begin()
        if how == "cancelled":
            await payment.rejoin(cancel=True)
        elif how == "lost":
            payment.outcome.set_result(Interruption("lost", not began, "The worker died."))
        else:
            payment.outcome.set_exception(RuntimeError("A bug."))
        return await launched

    ending = play(script)
    assert ending.began == began
    assert ("while this call ran" in repr(ending)) == (how == "cancelled" and began)


@pytest.mark.parametrize("began", [False, True])
def test_a_session_that_rejoins_hears_how_far_the_call_is(began):
    async def script(sim, client):
        payment = await issued()
        (await payment.launch()).cancel()  # Its actor has died.
        if began:
            await payment.begin()
        await payment.rejoin()
        payment.emit(Waiting("For a GPU."))
        assert payment.signals == [*[Began()] * began, Waiting("For a GPU.")]

    play(script)


@pytest.mark.parametrize(("seconds", "ending"), [(3599, PAID), (3601, FORGOTTEN)])
def test_a_result_that_nobody_collects_is_kept_for_an_hour(seconds, ending):
    async def script(sim, client):
        payment = await issued()
        payment.outcome.set_result(PAID)
        await payment.launch()
        await asyncio.sleep(seconds)
        assert payment.supervisor.is_idle == (ending == FORGOTTEN)
        assert await (await payment.rejoin()) == ending

    play(script)
