"""Calls that a client sees only in part: a sub-agent's, a script's, and those in the background."""

import pytest

from rayagent import code_tool
from rayagent.testing import call
from tests.protocols.support import openai_client, session_of, told
from tests.serve.support import held_tool, serving, serving_with_a_clerk

SCRIPT = "whoami()\nrefund(cents=5) + '!'"


class Responses:
    """Each client, as far as these tests need it: what it shows, and what it is asked."""

    def __init__(self, client):
        self.client, self.last, self.items = client, None, []

    async def say(self, input):
        previous = {"previous_response_id": self.last.id} if self.last else {"conversation": "s"}
        async with self.client.responses.stream(model="shop", input=input, **previous) as stream:
            self.last = await stream.get_final_response()
        self.items += self.last.output
        return self.last.output_text

    async def approve(self):
        [asked] = [each for each in self.last.output if each.type == "mcp_approval_request"]
        assert (asked.name, asked.arguments) == ("refund", '{"cents":5}')
        answer = {"type": "mcp_approval_response", "approval_request_id": asked.id}
        return await self.say([answer | {"approve": True}])

    def results(self):
        return {each.name: each.output for each in self.items if each.type == "mcp_call"}


class AgUi:
    def __init__(self, node):
        self.node = node

    async def say(self, input):
        return await self._run(add=[{"role": "user", "content": input}])

    async def approve(self):
        [asked] = self.last["events"][-1]["outcome"]["interrupts"]
        assert self._tools()[asked["toolCallId"]] == "refund"
        answer = {"interruptId": asked["id"], "status": "resolved", "payload": {"approved": True}}
        return await self._run(resume=[answer])

    def results(self):
        results = {each.get("toolCallId"): each.get("content") for each in self.last["messages"]}
        return {tool: results.get(id) for id, tool in self._tools().items()}

    def _tools(self):
        calls = (one for each in self.last["messages"] for one in each.get("toolCalls", []))
        return {each["id"]: each["function"]["name"] for each in calls}

    async def _run(self, **given):
        self.last = await self.node("run", **given)
        assert self.last["error"] is None
        return self.last["messages"][-1].get("content")


class AiSdk:
    def __init__(self, node):
        self.node = node

    async def say(self, input):
        return await self._call("sendMessage", text=input)

    async def approve(self):
        asked = self.parts[-1]
        assert (asked["type"], asked["input"]) == ("tool-refund", {"cents": 5})
        return await self._call(
            "addToolApprovalResponse", id=asked["approval"]["id"], approved=True
        )

    def results(self):
        calls = (each for each in self.parts if "toolCallId" in each)
        return {each["type"].removeprefix("tool-"): each.get("output") for each in calls}

    async def _call(self, method, **argument):
        result = await self.node("call", method=method, argument=argument, options={})
        assert (result["error"], result["asked"]) == (None, [])
        self.parts = [part for each in result["messages"] for part in each["parts"]]
        return self.parts[-1].get("text")


@pytest.fixture(params=["responses", "ag-ui", "ai-sdk"])
async def connect(request, node):
    opened = []

    async def connect(api):
        if request.param == "responses":
            opened.append(openai_client(api))
            return Responses(opened[-1])
        kind = AgUi if request.param == "ag-ui" else AiSdk
        await node(kind.__name__, url=f"{api.url}/v1/agents/shop/{request.param}")
        return kind(node)

    yield connect
    for client in opened:
        await client.close()


async def test_a_sub_agents_approval(tmp_path, connect):
    async with serving_with_a_clerk(tmp_path) as api:
        api.script.add(call("clerk", task="Refund"), call("refund", cents=5), "Paid.", "Done.")
        client = await connect(api)
        await client.say("Refund")
        assert await client.approve() == "Done."
        assert client.results() == {"clerk": "Paid.", "refund": "The approval was given."}
        assert api.script.requests[2].messages[-1]["content"] == "refunded 5"
        assert await client.say("Thanks") == "Hello there."


async def test_a_scripts_calls_show_only_to_be_approved(tmp_path, connect):
    async with serving(tmp_path, more_tools=[code_tool()]) as api:
        api.script.add(call("run_code", code=SCRIPT), "Done.")
        client = await connect(api)
        await client.say("Refund")
        assert await client.approve() == "Done."
        results = client.results()
        assert results.keys() == {"run_code", "refund"} and "refunded 5!" in results["run_code"]
        assert await client.say("Thanks") == "Hello there."


async def test_a_follow_up_knows_a_background_result(tmp_path, connect, hold):
    async with serving(tmp_path, more_tools=[held_tool(hold, background_after=0)]) as api:
        api.script.add(call("survey"), "I will let you know.", "It is 42.")
        client = await connect(api)
        assert await client.say("Count") == "I will let you know."
        assert "in the background" in client.results()["survey"]

        hold.set()
        events = session_of(api).events()
        await anext(e async for e in events if e.type == "turn.finished" and "42" in e.output)
        assert await client.say("And?") == "Hello there."
        assert told(api)[-2:] == [("assistant", "It is 42."), ("user", "And?")]


async def test_a_completion_hides_them_all(tmp_path, hold):
    tools = [code_tool(), held_tool(hold, background_after=0)]
    async with serving(tmp_path, more_tools=tools) as api, openai_client(api) as client:
        api.script.add(call("run_code", code="whoami()"), call("survey"), "Soon.")
        request = {"model": "shop", "messages": [{"role": "user", "content": "Hi"}]}
        async with client.chat.completions.stream(**request) as stream:
            [choice] = (await stream.get_final_completion()).choices
    assert (choice.message.content, choice.message.tool_calls) == ("Soon.", None)
