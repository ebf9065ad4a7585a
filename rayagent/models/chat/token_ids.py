"""Token ids and logprobs in Chat Completions, where each server has its own way to give them.

A server ignores the others' fields, so one request asks in all three ways.
"""

import math
import re
from typing import Any

import orjson

from rayagent.core.messages import Usage
from rayagent.core.token_ids import Tokens
from rayagent.models.faults import Fault
from rayagent.models.lenient_json import Json, as_object, as_text

VLLM_FLAG = "return_token_ids"
"""SGLang refuses it in a request for a stream."""
ASKING = {
    "logprobs": True,
    "top_logprobs": 1,  # llama.cpp gives 20 by default, and no logprobs at all for 0.
    VLLM_FLAG: True,
    "return_input_ids_in_sglext": True,
    "return_output_ids_in_sglext": True,
}
_ABOUT_THEM = re.compile(r"logprobs|return_token_ids|ids_in_sglext")
_ADVICE = (
    "record_tokens needs a current vLLM, SGLang or llama.cpp, and a proxy that passes their fields "
    "on. Leave stream=True out, since they lose or refuse ids in some streams."
)


class Collector:
    def __init__(self) -> None:
        self.prompt: list[Any] = []
        self.version: str | None = None
        self._of_vllm: list[Any] = []
        self._of_sglang: list[Any] = []
        self._logprobs: list[Json] = []

    @property
    def is_llama_cpp(self) -> bool:
        """It alone has the ids among the logprobs, and it gives none of the prompt's."""
        return not self.prompt and any("id" in each for each in self._logprobs[:1])

    def read(self, event: Json, choice: Json) -> None:
        extension = as_object(event.get("sglext"))
        self.prompt = extension.get("input_ids") or event.get("prompt_token_ids") or self.prompt
        self._of_sglang = (extension.get("output_ids") or [self._of_sglang])[0]
        self._of_vllm += choice.get("token_ids") or ()
        self._logprobs += as_object(choice.get("logprobs")).get("content") or ()
        weights = as_text(as_object(event.get("metadata")).get("weight_version"))
        self.version = weights if weights not in ("", "default") else self.version

    def checked(self, usage: Usage) -> Tokens:
        among_logprobs = [each["id"] for each in self._logprobs if "id" in each]
        reply = self._of_sglang or self._of_vllm or among_logprobs
        logprobs: list[Any] = [each.get("logprob") for each in self._logprobs]
        for what, given, is_valid, expected in (
            ("ids of the reply", reply, _is_an_id, usage.output_tokens),
            ("logprobs", logprobs, _is_finite, usage.output_tokens),
            ("ids of the prompt", self.prompt, _is_an_id, usage.input_tokens),
        ):
            if not (given and len(given) == expected and all(map(is_valid, given))):
                advice = _ADVICE
                if among_logprobs and len(among_logprobs) < usage.output_tokens:
                    advice = "llama.cpp leaves out tokens that are only part of a character."
                counted = f"gave {sum(map(is_valid, given)):,} {what} for {expected:,} tokens"
                raise Fault("fatal", "missing_tokens", counted, advice=advice, void=True)
        return Tokens(tuple(self.prompt), tuple(reply), tuple(map(float, logprobs)))


def refusal(body: object) -> Fault | None:
    """If the error is about these fields. No change to the conversation would mend that."""
    quote = orjson.dumps(body).decode()
    if _ABOUT_THEM.search(quote):
        return Fault("fatal", "missing_tokens", "refused to give token ids", quote, _ADVICE)
    return None


def _is_an_id(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 32


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
