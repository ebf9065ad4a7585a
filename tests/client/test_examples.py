"""The clients' programs in the manual, with the test server's address and agent put in."""

import ast
import asyncio

from rayagent.testing import call
from tests.support.docs import examples
from tests.support.waiting import until

[NATIVE] = examples("serving/python-client")
RESPONSES, CHAT = examples("serving/clients")


def aimed_at(api, source):
    source = source.replace("http://127.0.0.1:8000", api.url.rstrip("/"))
    return compile(
        source.replace('"support"', '"shop"'), "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    )


async def test_the_native_client(api):
    api.script.add(call("refund", cents=7), "Refunded.")
    names = {}
    await eval(aimed_at(api, NATIVE), names)
    await until(lambda: len(api.script.requests) == 2)
    assert api.script.requests[1].messages[-1]["content"] == "refunded 7"


async def test_the_openai_client(api):
    api.script.add(call("refund", cents=7), "Refunded.", "Hello.")
    names = {}
    await asyncio.to_thread(exec, aimed_at(api, RESPONSES + CHAT), names)
    assert (names["second"].output_text, len(api.script.requests)) == ("Refunded.", 3)
