"""A model server that gives token ids as vLLM or SGLang does. A token is one byte of the text."""

import json
from contextlib import contextmanager

from rayagent.testing import ScriptedModel, http_error, raw

END = 256


def rendered(messages):
    """Its chat template."""
    ids = []
    for each in messages:
        ids += [*f"<{each['role']}>".encode(), *_body(each).encode(), END]
    return [*ids, *b"<assistant>"]


def _body(message):
    calls = "".join(json.dumps(each["function"]) for each in message.get("tool_calls") or ())
    return (message.get("content") or "") + calls


def calling(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": "c", "type": "function", "function": function}]}


class TokenServer:
    """`answer` gives a request's reply as a message, or else any step of a script."""

    def __init__(self, answer, flavour="vllm"):
        self.served = []
        """Each request, with its prompt's ids, its reply's ids and its logprobs."""
        self.spoil = lambda events: None
        self._answer, self._flavour = answer, flavour

    @contextmanager
    def running(self):
        with ScriptedModel(respond=self._respond) as scripted:
            self.model, self.requests = scripted.model, scripted.requests
            yield self

    def _respond(self, request):
        asked = request.json
        if self._flavour == "sglang" and asked["stream"] and asked.get("return_token_ids"):
            return http_error(400, "return_token_ids is not supported with streaming.")
        if not isinstance(message := self._answer(request), dict):
            return message
        prompt = rendered(asked["messages"])
        reply = [*(message.get("reasoning_content", "") + _body(message)).encode(), END]
        logprobs = [-(len(self.served) + 1) / (n + 7) for n in range(len(reply))]
        self.served.append((asked, prompt, reply, logprobs))

        listed = [{"token": "", "logprob": each} for each in logprobs]
        finish = "tool_calls" if "tool_calls" in message else "stop"
        if asked["stream"]:
            choices = [{"delta": message}, {"delta": {}, "finish_reason": finish}]
            parts = [slice(0, -1), slice(-1, None)]
        else:
            choices, parts = [{"message": message, "finish_reason": finish}], [slice(None)]
        for choice, part in zip(choices, parts, strict=True):
            if asked.get("logprobs"):
                choice["logprobs"] = {"content": listed[part]}
            if self._flavour == "vllm" and asked.get("return_token_ids"):
                choice["token_ids"] = reply[part]
        events = [{"choices": [choice]} for choice in choices] + [{"choices": []}] * asked["stream"]
        events[-1]["usage"] = {"prompt_tokens": len(prompt), "completion_tokens": len(reply)}
        if self._flavour == "vllm" and asked.get("return_token_ids"):
            events[0]["prompt_token_ids"] = prompt
        if self._flavour == "sglang" and asked.get("return_output_ids_in_sglext"):
            events[-1]["sglext"] = {"input_ids": prompt, "output_ids": [reply]}
            events[-1]["metadata"] = {"weight_version": "from the server"}
        self.spoil(events)
        if not asked["stream"]:
            return raw(json.dumps(events[0]).encode())
        lines = [*map(json.dumps, events), "[DONE]"]
        return raw("".join(f"data: {each}\n\n" for each in lines).encode())


def counting_to(steps):
    """It calls `count` so often in each turn, and then answers."""

    def answer(request):
        roles = [each["role"] for each in request.messages]
        made = roles[::-1].index("user") // 2
        return calling("count", number=made) if made < steps else {"content": f"Counted {made}."}

    return answer


def recorded(trajectory):
    return [(each.prompt_token_ids, each.token_ids, each.logprobs) for each in trajectory.steps]
