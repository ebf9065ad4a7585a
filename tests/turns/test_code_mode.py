import pytest

from rayagent import Agent, Limits, OutcomeUnknown, code_tool, tool
from rayagent.testing import call


@pytest.fixture
def run(start, ledger):
    @tool
    def pay(order: int, note: str = "") -> dict:
        ledger.append((order, note))
        if order == 13:
            raise OutcomeUnknown("No answer.")
        return {"paid": order}

    @tool(approval=True, name="sign-off")
    def sign_off() -> str:
        return "[signed]"

    @tool(effect="read")
    def rows() -> list:
        return list(range(50_000))

    async def run(code, *more, limits=None, **options):
        tools = [pay, sign_off, rows, code_tool(**options)]
        rig = await start(call("run_code", code=code), *more, "Done.", tools=tools, limits=limits)
        return rig, await rig.ask()

    return run


async def test_a_script_gets_values_and_the_model_only_what_it_prints(run, ledger):
    code = "f = pay\nprint(f(1, note='a')['paid'], [pay(n) for n in (2,)])\nsum(rows())"
    rig, _ = await run(code)
    assert rig.last_words() == f"1 [{{'paid': 2}}]\n{sum(range(50_000))}"
    assert ledger == [(1, "a"), (2, "")]
    script, *inner = await rig.events("tool.started")
    assert [each.parent_call_id for each in inner] == [script.call_id] * 3
    assert len(await rig.results()) == 1


@pytest.mark.parametrize("approve", [True, False])
async def test_a_script_waits_for_approval_across_a_crash(run, ledger, approve):
    code = """
import datetime, random
pay(1, f"{random.random()} {datetime.datetime.now()}")
try:
    print(sign_off())
except RuntimeError as error:
    print(error)
"""
    rig, state = await run(code)
    await rig.crash()
    await (rig.session.approve if approve else rig.session.deny)(state.pending[0].call_id)
    assert (await rig.rest(state)).output == "Done."
    assert rig.last_words().startswith("[signed]" if approve else "A person denied")
    assert len(ledger) == 1


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("def (", "SyntaxError"),
        ("pay(1)\n1 / 0", 'do not repeat them: pay({"order": 1, "note": ""})'),
        ("pay('one')", "Invalid arguments for pay"),
        ("pay(1, 'a', 3)", "its parameters are (order, note)"),
        ("pay(bytes([255]))", "was not called"),
        ("a = [0]\nfor _ in range(40): a = [a, a]\npay(a)", "at most 8 MiB"),
        ("a = [0]\nfor _ in range(40): a = [a, a]\na", "at most 8 MiB"),
        ("print('a' * 40_000)\n1 / 0", "ZeroDivisionError"),
        ("run_code('1')", "NameError"),
        ("while True: pass", "TimeoutError"),
        ("x = ['a' * 1_000_000 + str(n) for n in range(100)]", "MemoryError"),
        ("open(__SECRET__).read()", "Error"),
        ("import socket", "ModuleNotFoundError"),
    ],
)
async def test_a_failed_script_is_an_error_result(run, code, told, tmp_path):
    (secret := tmp_path / "secret").write_text("swordfish")
    seconds = 0.2 if told == "TimeoutError" else 10
    code = code.replace("__SECRET__", repr(str(secret)))
    rig, state = await run(code, seconds=seconds, memory=16 << 20)
    assert (state.output, await rig.outcomes()) == ("Done.", ["error"])
    assert told in rig.last_words() and "swordfish" not in rig.last_words()


async def test_a_script_cannot_hide_or_repeat_an_unknown_write(run, ledger):
    code = "for _ in range(2):\n  try:\n    pay(13)\n  except RuntimeError:\n    pass"
    rig, _ = await run(code)
    assert len(ledger) == 1
    assert "has an unknown outcome" in rig.last_words()


async def test_its_calls_count_against_the_turn(run, ledger):
    _, state = await run("for n in range(9): pay(n)", limits=Limits(max_tool_calls=3))
    assert (len(ledger), state.stop_reason) == (2, "max_tool_calls")


async def test_a_script_can_call_a_sub_agent(start):
    rig = await start(call("run_code", code="helper('Count.') + '!'"), "Three", "Done.")
    await rig.restart(tools=[Agent("helper", model=rig.scripted.model()), code_tool()])
    await rig.ask()
    assert rig.last_words() == "Three!"
