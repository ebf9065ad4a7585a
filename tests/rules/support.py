"""A session with no driver: the test plays the part of its jobs, and of the clock."""

import json
from itertools import count

from rayagent import Agent, Limits, Model, code_tool, tool
from rayagent.core import commands
from rayagent.core import milestones as m
from rayagent.core.commands import Address
from rayagent.core.fold import apply
from rayagent.core.messages import ToolCall
from rayagent.core.output import Output
from rayagent.core.rules import handling, outcomes, turns
from rayagent.core.rules.context import RuleContext
from rayagent.core.state import State
from rayagent.execution.registry import AgentRegistry

ADDRESS = Address("shop", "s")


def _model(**options):
    known = {"context_window": 99_000, "max_output_tokens": 100}
    return Model("m", base_url="http://model.invalid/v1", **known, **options)


def _tool(name, **options):
    return tool(lambda n=0: "", name=name, **options)


TOOLS = {
    "look": _tool("look", effect="read"),
    "save": _tool("save", effect="idempotent"),
    "pay": _tool("pay"),
    "mail": _tool("mail", parallel=True),
    "refund": _tool("refund", approval=True),
    "peek": _tool("peek", effect="read", approval=True),
    "ask": _tool("ask", client=True),
    "finish": _tool("finish", final=True),
    "run_code": code_tool(),
    "clerk": Agent("clerk", model=_model(), tools=[_tool("pay")]).as_tool(),
    "scout": Agent("scout", model=_model()).as_tool(),
}


class Session:
    def __init__(self, address=ADDRESS, **definition):
        self.address, self.state, self.now, self.records = address, State(), 1000.0, []
        self._numbers = count(1)
        self.deploy(**definition)

    def deploy(self, without=(), tool_calls="native", server_tools=(), on_unknown="tell", **limits):
        tools = [each for name, each in TOOLS.items() if name not in without]
        agent = Agent(
            self.address.agent,
            model=_model(tool_calls=tool_calls, server_tools=server_tools),
            tools=tools,
            on_unknown=on_unknown,
            limits=Limits(**limits),
        )
        self._policy = AgentRegistry([agent], {}).resolve(agent.name).policy
        self.record()

    @property
    def ctx(self):
        return RuleContext(self.state, self._policy, self.now, {}, str, self._token)

    @property
    def turn(self):
        return self.state.turn

    def record(self, *milestones):
        while milestones := milestones or turns.advance(self.ctx):
            for each in milestones:
                self.records.append(m.Record(m.Position(len(self.records) + 1, 1), self.now, each))
                apply(self.state, self.records[-1])
            milestones = ()

    def facts(self, kind):
        return [each.milestone for each in self.records if isinstance(each.milestone, kind)]

    def submit(self, command):
        """What it adds by itself."""
        change = handling.handle(
            self.state, self.address, command, self._policy.limits, self.now, self._token
        )
        self.record(*change.milestones)
        return change.milestones

    def send(self, text="Go.", **options):
        self.submit(commands.Send(self._token(), text, **options))
        return self

    def wait(self, seconds):
        self.now += seconds
        self.record()

    def cancel(self):
        self.submit(commands.Cancel(self.turn.id))

    def reply(self, *tools, **arguments):
        """The ids of its calls. Without a tool, it is the turn's answer."""
        calls = [self._call(name, arguments) for name in tools]
        checks = tuple(self._check(name) for name in tools)
        self.record(m.ModelReplied(self.turn.id, "m", "Ok.", tuple(calls), checks))
        return [each.id for each in calls]

    def call_from(self, script, name):
        call = self._call(name, {})
        self.record(m.ScriptCalled(self.turn.id, script, call, self._check(name)))
        return call.id

    def start(self, call_id, **more):
        call = self.state.call(call_id)
        if call.check.runs_on == "agent":
            more["child"] = Address(call.tool, f"{self.address.session}.{call_id}")
        elif call.check.runs_on == "worker" and call.check.effect != "read":
            more["ticket"] = self._token()
        started = call.turn, call_id, call.tool, call.arguments, call.attempts + 1
        self.record(m.CallStarted(*started, script=call.script, **more))
        return call_id

    def end(self, call_id, outcome="ok"):
        self.record(*outcomes.end_call(self.ctx, self.state.call(call_id), outcome, Output("Out.")))

    def deliver(self):
        for call_id, number in self.state.undelivered_messages.items():
            self.record(m.MessageDelivered(call_id, number))

    def outcome(self, call_id):
        ends = [e for e in self.facts(m.CallEnded | m.BackgroundEnded) if e.call == call_id]
        return ends[-1].outcome if ends else None

    def running(self):
        """The calls that should have a job."""
        return [each.call for each in turns.jobs(self.ctx) if isinstance(each, turns.Run)]

    def _token(self):
        return str(next(self._numbers))

    def _call(self, name, arguments):
        given = {"task": "Do it."} if TOOLS[name].runs_on == "agent" else arguments
        return ToolCall(name, json.dumps(given), f"{name}{self._token()}")

    def _check(self, name):
        made = TOOLS[name]
        return m.Check(
            made.spec.signature,
            made.effect,
            not made.parallel,
            made.final,
            made.runs_on,
            bool(made.approval),
        )
