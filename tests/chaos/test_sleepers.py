"""Sleeping sessions cost nothing. A local runtime sweeps with the same code as a cluster."""

import os
import re
import shutil

import pytest

from rayagent import Runtime, Scaling
from rayagent.fleet.fleet import Fleet
from rayagent.storage.folder import FolderStore
from tests.support.bank import Playwright, script, teller, use
from tests.support.waiting import until

SLEEPERS = 10_000
SWEEPS = 20


class CountingStore:
    """Logs each request, with the number of keys if it lists them."""

    def __init__(self, folder):
        self._store = FolderStore(folder)
        self.url, self.requests = self._store.url, []

    def __getattr__(self, method):
        async def request(key, *arguments, **options):
            answer = await getattr(self._store, method)(key, *arguments, **options)
            listed = len(answer) if isinstance(answer, list) else 0
            self.requests.append((method, re.sub(r"^probe-.*", "probe", key), listed))
            return answer

        return request

    def sweeps(self):
        """Where in `requests` each one is."""
        return [index for index, (_, key, _) in enumerate(self.requests) if key == "markers/"]


async def requests_of_an_idle_runtime(agent, folder, monkeypatch):
    store = CountingStore(folder)
    with monkeypatch.context() as patch:
        patch.setattr("rayagent.runtime.open_store", lambda _: store)
        patch.setattr("rayagent.session.sweep.SWEEP_INTERVAL", 0.001)
        async with Runtime(agent, local=True):
            await until(lambda: len(store.sweeps()) > SWEEPS)
    return [each for each in store.requests[: store.sweeps()[SWEEPS]] if each[1] != "markers/"]


async def put_to_sleep_awaiting_approval(agent, folder):
    async with Runtime(agent, store=folder, local=True, scaling=Scaling(idle_timeout=0)) as runtime:
        turn = await runtime.session(agent, "0").send(script(use("refund", key="a")))
        assert (await turn.wait()).status == "waiting"
    # Whatever else it had left behind, such as a marker, the copies would lack.
    shutil.rmtree(folder / "index")
    files = [each for each in folder.rglob("*") if each.is_file()]
    assert all(each.is_relative_to(folder / "sessions/teller/0") for each in files)
    return [each.relative_to(folder / "sessions/teller/0") for each in files]


@pytest.mark.heavy
async def test_none_of_ten_thousand_sleepers_is_read_at_start_up_or_when_idle(
    tmp_path, monkeypatch
):
    crowded = tmp_path / "crowded"
    sessions = crowded / "sessions/teller"
    with Playwright() as model:
        agent = teller(model.model())
        for file in await put_to_sleep_awaiting_approval(agent, crowded):
            for number in range(1, SLEEPERS):
                (sessions / str(number) / file).parent.mkdir(parents=True, exist_ok=True)
                os.link(sessions / "0" / file, sessions / str(number) / file)

        async with Runtime(store=crowded) as operator:
            await operator._service.hosting.fleet(Fleet.rebuild, False, lambda _: None)
        requests = await requests_of_an_idle_runtime(agent, crowded, monkeypatch)

    assert {key.partition("/")[0] for _, key, _ in requests} == {"probe", "leases", "index"}
    assert len(requests) < 30
    async with Runtime(store=crowded) as reader:
        assert (await reader.session("teller", str(SLEEPERS - 1)).status()).status == "waiting"
