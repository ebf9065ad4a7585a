"""Rows whose tools end as unknown, or outlast their turn."""

import asyncio

from rayagent import Agent, Deferred, OutcomeUnknown, Runtime, tool
from rayagent.testing import ScriptedModel, call, http_error


async def twice(store, row, function, *steps, **options):
    """The row's result, which a second run must find in the store."""
    with ScriptedModel(*steps) as scripted:
        agent = Agent("desk", model=scripted.model(), tools=[function])
        async with Runtime(agent, store=store, local=True) as runtime:
            first, again = [
                [each async for each in runtime.map(agent, [row], name="n", **options)]
                for _ in range(2)
            ]
    assert (first, len(scripted.requests)) == (again, len(steps))
    return first[0]


async def test_no_later_turn_or_attempt_repeats_an_unknown_write(tmp_path):
    paid = []

    def pay() -> str:
        paid.append(1)
        raise OutcomeUnknown("No answer.")

    steps = call("pay"), "Unsure.", http_error(404, "Bad."), call("pay"), "Still unsure."
    result = await twice(tmp_path, {"turns": ["Pay.", "Finish."]}, pay, *steps, attempts=2)
    assert (result.status, result.attempts, paid) == ("completed", 2, [1])


async def test_a_row_ends_after_its_slow_call(tmp_path):
    @tool(background_after=0)
    async def build() -> str:
        while (await asyncio.to_thread(stored)).count(b"TurnEnded") == 0:
            await asyncio.sleep(0.01)
        return "Built."

    def stored():
        return b"".join(path.read_bytes() for path in tmp_path.rglob("[0-9]*.json"))

    result = await twice(tmp_path, "Build.", build, call("build"), "Started.", "It is built.")
    assert (result.status, result.output) == ("completed", "It is built.")


async def test_a_row_waits_for_an_outside_job(tmp_path):
    def train() -> Deferred:
        return Deferred("job")

    assert (await twice(tmp_path, "Train.", train, call("train"), "Started.")).status == "waiting"
