"""The stock Python clients, driven from pytest: a JSON command a line in, an answer a line out.

It runs in the environment of requirements.txt. Each client is told the address, a key and the
model, and what else it cannot know of a model that is not OpenAI's. The rest is its defaults.
"""

import asyncio
import json
import sys
import traceback

import agents
import langchain.agents
from langchain_openai import ChatOpenAI
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.tools import FunctionTool
from llama_index.llms.openai import OpenAIResponses
from llama_index.llms.openai_like import OpenAILike
from openai import AsyncOpenAI

agents.set_tracing_disabled(True)


def ask(question: str) -> str:
    """Ask the customer."""
    return f"Answer to {question}"


def clock() -> str:
    """Tell the time. The agent has no such tool."""
    return "Noon"


async def agents_sdk(url, api, stream, questions):
    kind = agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
    model = kind("shop", AsyncOpenAI(base_url=url, api_key="none"))
    agent = agents.Agent("Front", model=model, tools=list(map(agents.function_tool, (ask, clock))))
    history = []
    for question in questions:
        history.append({"role": "user", "content": question})
        if stream:
            result = agents.Runner.run_streamed(agent, history)
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(agent, history)
        history = result.to_input_list()
        yield result.final_output


async def lang_chain(url, api, stream, questions):
    model = ChatOpenAI(model="shop", base_url=url, api_key="none", use_responses_api=api != "chat")
    agent = langchain.agents.create_agent(model, [ask, clock])
    state = {"messages": []}
    for question in questions:
        state["messages"].append({"role": "user", "content": question})
        if stream:
            modes = ["messages", "values"]
            state = [each async for _, each in agent.astream(state, stream_mode=modes)][-1]
        else:
            state = await agent.ainvoke(state)
        yield state["messages"][-1].text


async def llama_index_agent(url, api, stream, questions):
    agent = FunctionAgent(llm=llama_index_model(url, api), tools=[ask, clock], streaming=stream)
    memory = ChatMemoryBuffer.from_defaults()
    for question in questions:
        yield str(await agent.run(question, memory=memory))


async def llama_index_llm(url, api, stream, questions):
    model, history = llama_index_model(url, api), []
    for question in questions:
        history.append(ChatMessage(question))
        if stream:
            reply = [each async for each in await model.astream_chat(history)][-1]
        else:
            reply = await model.achat(history)
        history.append(reply.message)
        yield reply.message.content


async def llama_index_tools(url, api, stream, questions):
    """This way of calling tools asks for one call at a time, and drops any other."""
    model, history = llama_index_model(url, api), []
    tool = FunctionTool.from_defaults(ask)
    for question in questions:
        history.append(ChatMessage(question))
        while True:
            reply = await model.achat_with_tools([tool], chat_history=history)
            history.append(reply.message)
            calls = model.get_tool_calls_from_response(reply, error_on_no_tool_call=False)
            if not calls:
                break
            for call in calls:
                result, named = ask(**call.tool_kwargs), {"tool_call_id": call.tool_id}
                history.append(ChatMessage(result, role="tool", additional_kwargs=named))
        yield reply.message.content


def llama_index_model(url, api):
    server = {"model": "shop", "api_base": url, "api_key": "none"}
    if api == "responses":
        return OpenAIResponses(**server, context_window=100_000)
    if api == "chat":
        return OpenAILike(**server, is_chat_model=True, is_function_calling_model=True)
    return OpenAILike(**server)


async def main():
    # Only answers go to the pipe, whatever a library prints.
    pipe, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        given = json.loads(line)
        client = globals()[given.pop("command")]
        try:
            answer = {"answers": [each async for each in client(**given)], "warnings": []}
        except Exception:
            answer = {"warnings": [traceback.format_exc()]}
        print(json.dumps(answer), file=pipe, flush=True)


asyncio.run(main())
