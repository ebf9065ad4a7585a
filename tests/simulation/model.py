"""A model that answers, calls tools and fails in every way that has a recovery."""

import asyncio
import json
import re
from collections import defaultdict, deque
from itertools import count
from zlib import crc32

from rayagent.core.messages import ToolCall, Usage
from rayagent.core.replies import Delta, Failure, Reply, Suspicion
from rayagent.core.token_ids import Tokens
from tests.simulation.agent import AGENT, WRITES

PATHS = ("a.txt", "b.txt")
_CALLS = {"look": 6, "save": 4, "mail": 8, "pay": 5, "refund": 3, "ask_user": 2, "export": 1}
_CALLS |= {"workspace_write": 8, "workspace_edit": 8, "workspace_delete": 2, "workspace_read": 3}
_CALLS |= {"book": 6, "bake": 6, "ship": 8, "timer_cancel": 2, "close": 25, "renew": 12}
_CALLS |= {"transfer_to_cashier": 14, "transfer_to_shop": 10, "stamp": 12, "peek": 10, "shell": 30}
_BREEDING = {"buyer": 20, "porter": 10, "timer_set": 6, "run_code": 14}
"""Calls that lead to more of them. They stop after a while, so that a run ends."""
_BREEDS_UNTIL = 15
_UNKNOWN_OUTCOME = re.compile(r'The call (\w+)\((\{"order": \d+\})\)')
_FILTERED_INPUT = r"\[input\d*[25]\]"
_FAILURES = (
    "first_token_timeout",
    "stalled",
    "transient",
    "overloaded",
    "server_tool_timeout",
    "context_overflow",
    "truncated",
    "fatal",
)


class SimulatedModel:
    def __init__(self, sim):
        self.prompts = []
        self.prompt_of = {}
        """By the serial number that stands first in its reply."""
        self.refusals = 0
        self.filtered = re.compile(_FILTERED_INPUT)
        """What trips its content filter: some inputs, and some of its own replies."""
        self.scripts = None
        """If set, an agent takes the steps that it is given here, and then only answers."""
        self.fixed_pieces = self.fixed_seconds = None
        self._sim, self._random = sim, sim.random
        self.tokens_of = {}
        self._serials, self._orders = count(1), count(1)

    def follow(self, *steps, **steps_of_others):
        """A step is a failure, a tool's name, a call, a list of those two, or [] for an answer."""
        self.scripts = defaultdict(deque, {AGENT: deque(steps)})
        self.scripts.update({name: deque(each) for name, each in steps_of_others.items()})

    async def reply(self, prompt, emit):
        self.prompts.append(prompt)
        if "refusals" in self._sim.features and (suspicion := self._objection(prompt)):
            await asyncio.sleep(self.fixed_seconds or 0.01)
            self.refusals += 1
            return Reply(failure=Failure("fatal", "bad_request", "Refused.", suspicion=suspicion))
        random, serial = self._random, next(self._serials)
        self.prompt_of[serial] = prompt
        if "refusals" in self._sim.features and self._sim.is_stormy and serial % 7 == 0:
            self.filtered = re.compile(rf"{self.filtered.pattern}|<{serial}\.0>")
        script = None if self.scripts is None else self.scripts[prompt.instructions.split()[0]]
        reason = self._failure(script)
        calls = self._calls(prompt, script) if prompt.tools and not reason else ()
        typed = "schema" in prompt.instructions and not (reason or calls)
        if typed and (script is not None or random.random() < 0.7):
            await asyncio.sleep(0.02)
            return Reply(json.dumps({"serial": serial}))
        silent = reason in ("first_token_timeout", "context_overflow", "fatal")
        pieces = 0 if silent else self.fixed_pieces or random.choice([1, 1, 1, 2, 2, 2, 3, 8])
        gap = (self.fixed_seconds or random.choice([0.02, 0.02, 0.1, 2])) / max(pieces, 1)
        text = ""
        for index in range(pieces):
            emit(Delta("text", piece := f"<{serial}.{index}>"))
            text += piece
            await asyncio.sleep(gap)

        if "guards" in self._sim.features and self._sim.is_stormy and serial % 4 == 0:
            emit(Delta("text", "!"))
            text += "!"
        usage = Usage(30 * len(prompt.messages), pieces)
        if reason == "truncated":
            return Reply(text, finish="length", broken_call=True, usage=usage)
        if reason:
            kind, busy = ("transient", True) if reason == "overloaded" else (reason, False)
            wait = random.choice([None, None, 3])
            failure = Failure(kind, kind, "The model failed.", wait, overloaded=busy)
            return Reply(text, usage=usage, failure=failure)
        if "batch" in self._sim.features:
            ids = tuple(crc32(each.text.encode()) % 1000 for each in prompt.messages)
            self.tokens_of[serial] = Tokens(ids, (serial,), (-1 / serial,))
        return Reply(text, calls, usage=usage, tokens=self.tokens_of.get(serial))

    def _objection(self, prompt):
        """It takes no image and no `additionalProperties`, and some texts trip its filter."""
        if any("additionalProperties" in each.parameters for each in prompt.tools):
            return Suspicion("tool")
        if any(getattr(each, "images", ()) for each in prompt.messages):
            return Suspicion(self._random.choice(["image", "unknown"]))
        if any(self.filtered.search(each.text) for each in prompt.messages):
            return Suspicion("message")
        return None

    def _failure(self, script):
        if script is None:
            return self._random.choice(_FAILURES) if self._random.random() < 0.15 else None
        return script.popleft() if script and script[0] in _FAILURES else None

    def _calls(self, prompt, script):
        random = self._random
        if script is not None:
            step = script.popleft() if script else []
            steps = step if isinstance(step, list) else [step]
            return tuple(self._call(each, {}) if isinstance(each, str) else each for each in steps)
        known = _CALLS | _BREEDING if self._sim.now < _BREEDS_UNTIL else _CALLS
        offered = {each.name: known[each.name] for each in prompt.tools if each.name in known}
        last = prompt.messages[-1]
        if "text calls" in self._sim.features and last.role == "tool" and random.random() < 0.4:
            asked = next(each for each in reversed(prompt.messages) if each.role == "assistant")
            again = [ToolCall(each.name, each.arguments) for each in asked.calls]
            if random.random() < 0.5:  # A part of the step, and perhaps something new.
                new = self._some(offered, random.choice([0, 1]))
                again = random.sample(again, random.randint(min(1, len(again)), len(again)))
                again += [self._call(name, offered) for name in new]
            return tuple(again)
        described = _described_calls(prompt.messages[-8:])
        if described and random.random() < (0.6 if "unknown" in last.text else 0.3):
            return (self._again(*random.choice(described), prompt.tools),)
        if random.random() < 0.03:
            return (random.choice([self._call("no_such_tool", {}), ToolCall("mail", '{"ord')]),)
        size = random.choice([0, 0, 0, 1] if last.role == "tool" else [0, 1, 1, 2, 3])
        return tuple(self._call(name, offered) for name in self._some(offered, size))

    def _again(self, name, arguments, tools):
        """Repeat a write whose outcome is unknown, or have a sub-agent, script or timer do so."""
        text = f"[again{next(self._orders)}] The call {name}({arguments}) is unknown."
        ways = {
            name: json.loads(arguments),
            "buyer": {"task": text},
            "porter": {"task": text},
            "timer_set": {"message": text, "delay": 1},
            "run_code": {"code": json.dumps([[name, json.loads(arguments), True]])},
        }
        way = self._random.choice([each.name for each in tools if each.name in ways] or [name])
        return call(way, **ways[way])

    def _some(self, offered, size):
        return self._random.choices(list(offered), list(offered.values()), k=size)

    def _call(self, name, offered):
        return call(name, **self._arguments(name, offered))

    def _arguments(self, name, offered):
        random, order = self._random, next(self._orders)
        path = PATHS[random.random() < 0.15]
        match name:
            case "transfer_to_cashier" | "transfer_to_shop":
                return {}
            case "shell":
                return {"command": f"run {order}"}
            case "buyer" | "porter":
                return {"task": f"[task{order}]"}
            case "close" | "renew":  # Few, so that sessions meet at them.
                return {"order": random.choice([1001, 1001, 1002]) + 10 * (name == "renew")}
            case "workspace_write":
                return {"path": path, "content": f"<written{order}>."}
            case "workspace_edit":
                return {"path": path, "old": ".", "new": f"<edit{order}>."}
            case "workspace_delete" | "workspace_read":
                return {"path": path}
            case "timer_set":
                return {"message": f"[reminder{order}]", "delay": random.choice([0, 1, 6])}
            case "timer_cancel":
                timers = [t for each in self._sim.history.values() for t in each.of("TimerSet")]
                return {"timer_id": timers[-1]["timer"] if timers else "none"}
            case "run_code":
                inner = {
                    each: weight
                    for each, weight in offered.items()
                    if each != name and "transfer" not in each
                }
                lines = [
                    [each, self._arguments(each, inner), random.random() < 0.7]
                    for each in self._some(inner, random.choice([1, 2, 3]))
                ]
                if random.random() < 0.15:
                    lines.insert(random.randrange(len(lines)), ["look", None, True])
                return {"code": json.dumps(lines)}
        return {"order": order}


def call(name, **arguments):
    return ToolCall(name, json.dumps(arguments), provider_id="reused")


def _described_calls(messages):
    """The writes whose outcome these messages call unknown."""
    asked, found = {}, []
    for message in messages:
        if message.role == "assistant":
            asked |= {each.id: (each.name, each.arguments) for each in message.calls}
        elif "unknown" in message.text:
            about = message.call_id if message.role == "tool" else message.text
            found += [each for key, each in asked.items() if key in about]
            found += _UNKNOWN_OUTCOME.findall(message.text)
    return [each for each in found if each[0] in (*WRITES, "save")]
