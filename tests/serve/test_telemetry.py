import json
import logging

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from rayagent import ToolContext
from rayagent.telemetry import observer, spans
from rayagent.testing import Usage, call, http_error, say
from tests.serve.support import S, serving
from tests.support.waiting import until


@pytest.fixture
def exporter(monkeypatch):
    """Not the global provider, which can be set only once in a process."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(spans, "_tracer", provider.get_tracer("rayagent"))
    return exporter


async def test_a_turn_is_a_tree_of_spans_without_content(api, exporter):
    api.script.add(
        http_error(500, retry_after=0),
        say(call("whoami"), usage=Usage(10, 2)),
        say("A secret answer.", usage=Usage(20, 3, 15, 1)),
    )
    turn = await api.turn("A secret question.", metadata={"card": "secret"})
    failed, asked, tool, answered, root = finished = exporter.get_finished_spans()

    assert [span.name for span in finished] == [
        *("chat scripted", "chat scripted", "execute_tool whoami", "chat scripted"),
        "invoke_agent shop",
    ]
    assert {span.parent.span_id for span in finished[:-1]} == {root.context.span_id}
    assert root.start_time <= asked.start_time <= tool.end_time <= root.end_time
    assert failed.status.status_code is StatusCode.ERROR
    assert failed.attributes["error.type"] == "transient"
    assert answered.attributes["gen_ai.usage.input_tokens"] == 20
    assert answered.attributes["gen_ai.usage.cache_read.input_tokens"] == 15
    assert {span.attributes["gen_ai.provider.name"] for span in finished} == {"openai"}
    assert dict(root.attributes) == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "openai",
        "gen_ai.agent.name": "shop",
        "gen_ai.conversation.id": "s",
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 15,
        "gen_ai.usage.reasoning.output_tokens": 1,
        "rayagent.turn.id": turn["id"],
        "rayagent.turn.status": "completed",
    }
    assert not any("secret" in span.to_json() for span in finished)


async def test_a_secret_is_in_no_span_even_with_content(tmp_path, exporter, monkeypatch):
    def crm(ctx: ToolContext):
        raise RuntimeError(f"The CRM refused {ctx.secrets['crm']}.")

    monkeypatch.setenv(observer.CONTENT_VARIABLE, "true")
    async with serving(tmp_path, more_tools=[crm]) as api:
        api.script.add(call("crm"))
        await api.turn(secrets={"crm": "planted-token"})
    exported = "".join(span.to_json() for span in exporter.get_finished_spans())
    assert ("The CRM refused [secret]." in exported, "planted" in exported) == (True, False)


async def test_content_is_captured_when_asked_for(tmp_path, exporter, monkeypatch):
    monkeypatch.setenv(observer.CONTENT_VARIABLE, "true")
    async with serving(tmp_path) as api:
        api.script.add(call("whoami"))
        await api.turn("Who?", metadata={"name": "me"})
    _, tool, _, root = exporter.get_finished_spans()
    assert tool.attributes["gen_ai.tool.call.result"] == '{"name":"me"}'
    assert json.loads(root.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Who?"}]}
    ]
    assert "Hello there." in root.attributes["gen_ai.output.messages"]


async def test_no_span_stays_open_while_a_turn_waits_or_after_it_leaves(tmp_path, exporter, hold):
    async with serving(tmp_path) as api:
        api.script.add(call("refund", cents=1), say("Done", hold=hold))
        turn = await api.turn()
        path = f"{S}/calls/{turn['pending'][0]['call_id']}/decision"
        await api.http.post(path, json={"approve": True})
        await until(lambda: len(exporter.get_finished_spans()) == 3)
    roots = [span.attributes for span in exporter.get_finished_spans() if span.parent is None]
    assert [(each["rayagent.turn.id"], each["rayagent.turn.status"]) for each in roots] == [
        (turn["id"], "waiting"),
        (turn["id"], "interrupted"),
    ]


async def test_logs_carry_ids_and_no_content(api, caplog):
    caplog.set_level(logging.INFO, observer.logger.name)
    api.script.add(call("ship"))
    turn = await api.turn("A secret.")
    records = [each for each in caplog.records if each.name == observer.logger.name]
    assert [each.levelname for each in records] == ["INFO", "WARNING", "INFO"]
    assert {(each.agent, each.session_id, each.turn_id) for each in records} == {
        ("shop", "s", turn["id"])
    }
    assert records[-1].message == f"agent='shop' session='s' turn={turn['id']} completed: answer"
    assert "secret" not in caplog.text


async def test_a_broken_tracer_fails_no_turn(api, monkeypatch, caplog):
    monkeypatch.setattr(spans, "_tracer", None)
    assert (await api.turn())["status"] == "completed"
    assert "Telemetry for the session 's' of 'shop' failed." in caplog.text
