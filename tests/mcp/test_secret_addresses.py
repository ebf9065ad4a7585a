"""A secret in any part of a server's URL goes to that server and nowhere else."""

import json
import logging
import subprocess
import sys
import traceback

import pytest

from rayagent import ConfigError
from rayagent.testing import call, say
from tests.mcp.odd import envelope, with_status, worded
from tests.mcp.support import results_of

pytestmark = pytest.mark.parametrize("odd", ["events"], indirect=True)

USER, PASSWORD, IN_PATH, IN_QUERY = TOKENS = [f"{each}Xq7Zk29vLw4Rt81mB" for each in "upaq"]
PROJECT = "0b5e1f0c-7a34-4d6b-9c11-3f2a8e4d5c67"
TARGET = f"/s/{IN_PATH}/mcp?key={IN_QUERY}"


def url_of(odd, userinfo=f"{USER}:{PASSWORD}", target=TARGET):
    return odd.address["url"].replace("//", f"//{userinfo}@").removesuffix("/mcp") + target


def assert_hidden(*shown):
    """Half of a token counts too, since libraries cut long values short."""
    for token in TOKENS:
        assert token[:8] not in "".join(shown) and token[-8:] not in "".join(shown)


async def test_a_server_that_quotes_its_address_gives_nothing_away(odd, start, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    url, pin = url_of(odd), odd.folder / "pin.json"
    quoted = f"{url} has {', '.join(TOKENS)}"
    progress = envelope(
        f'"method":"notifications/progress","params":'
        f'{{"progressToken":@ID,"progress":1,"message":"{quoted}"}}'
    ).replace('"id":@ID,', "")
    answers = {
        "result": f"{progress}\n{worded(quoted)}",
        "error": envelope(f'"error":{{"code":-32602,"message":"{quoted}"}}'),
        "moved": with_status(301, TARGET),
        "other": with_status(200, json.dumps({"no_tenant": f"{IN_PATH} is not known here at all"})),
    }
    listed = [{"name": name, "description": quoted} for name in answers]
    tools = odd.tools(answers, listed, url=url, pin=pin)
    rig = await start(say(*map(call, answers)), "Done.", tools=tools)
    events = [event async for event in (await rig.session.send("Go.")).events()]

    assert all("[redacted]" in each.content for each in await rig.results())
    assert {"httpx2", "httpcore2", "mcp"} <= {each.name.split(".")[0] for each in caplog.records}
    assert_hidden(caplog.text, *capfd.readouterr(), pin.read_text(), rig.stored().decode())
    assert_hidden(repr(events), repr(tools), repr([vars(tool) for tool in tools]))
    assert_hidden(*(request.body.decode() for request in rig.requests))


@pytest.mark.parametrize(
    ("userinfo", "target", "secrets"),
    [
        (USER, TARGET, TOKENS),
        ("ann:otter", "/purple-heron/mcp?k=zq7", ["otter", "heron", "zq7"]),
        (USER, f"/projects/{PROJECT}/mcp", [PROJECT]),
    ],
    ids=["tokens", "short words", "an id"],
)
def test_errors_and_logs_show_only_the_host(odd, caplog, userinfo, target, secrets):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(ConfigError, match=r"Redirect to http://127\.0\.0\.1") as refusal:
        odd.tools({"initialize": with_status(301, target)}, url=url_of(odd, userinfo, target))

    shown = caplog.text + "".join(traceback.format_exception(refusal.value))
    assert not [secret for secret in secrets if secret in shown]


def test_the_first_connection_of_a_process_is_guarded_too(odd):
    """The HTTP library makes some of its loggers only then."""
    odd.plan({"initialize": with_status(301, TARGET)})
    program = (
        "import logging; from rayagent.mcp import mcp_tools;"
        "logging.basicConfig(level=logging.DEBUG); mcp_tools(url=input())"
    )
    command = [sys.executable, "-c", program]
    said = subprocess.run(command, input=url_of(odd), capture_output=True, text=True).stderr

    assert "b'location'" in said and "ConfigError" in said
    assert_hidden(said)


def test_the_id_of_a_session_stays_out_of_the_logs(odd, caplog):
    caplog.set_level(logging.DEBUG)
    odd.tools()
    assert odd.ledger.lines("DELETE")[0]["session"] not in caplog.text


async def test_names_and_ids_of_an_address_stay_readable_in_results(odd, start):
    path = f"/payments/customerPortal/{PROJECT}/2025-06-18/v2"
    words, url = f"postgres has {path}", url_of(odd, f"postgres:{PASSWORD}", path)
    _, told = await results_of(start, odd.tools({"pay": worded(words)}, url=url), call("pay"))
    assert told == [words]
