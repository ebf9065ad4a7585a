"""An agent that does what its input begins with, and ways to look at a store."""

import gzip
from contextlib import contextmanager
from unittest.mock import patch

from rayagent import Agent, Prices
from rayagent.storage.folder import FolderStore
from rayagent.testing import call, http_error, silence
from tests.serve.support import refund, ship

_STEPS = {
    "refund": call("refund", cents=5),
    "ship": call("ship"),
    "fail": http_error(401),
    "hang": silence(),
}


def respond(request):
    last = request.messages[-1]
    return _STEPS.get(last["content"].split()[0], "Done.") if last["role"] == "user" else "Done."


def shop(script, name="shop", **options):
    model = script.model(prices=Prices(input=1000, output=1000))
    return Agent(name, model=model, tools=[refund, ship], **options)


async def ask(runtime, id, text="Hello", tenant=None, agent="shop", **options):
    return await (await runtime.session(agent, id, tenant=tenant).send(text, **options)).wait(60)


async def ids(runtime, *agent, **conditions):
    return [each.id async for each in runtime.sessions(*agent, **conditions)]


def everything_in(store):
    files = (each for each in store.rglob("[!.]*") if each.is_file())
    return b"\n".join(
        gzip.decompress(each.read_bytes()) if each.suffix == ".gz" else each.read_bytes()
        for each in files
    )


@contextmanager
def reads():
    """The keys and prefixes that folder stores are asked for."""
    seen = []

    def watched(method):
        async def watch(self, key, **options):
            seen.append(key)
            return await method(self, key, **options)

        return watch

    verbs = {name: watched(getattr(FolderStore, name)) for name in ("get", "keys", "folders")}
    with patch.multiple(FolderStore, **verbs):
        yield seen
