import os
import signal
import uuid

import psutil
import pytest

from rayagent import Limits, Runtime, Scaling
from tests.support.bank import Ledger, Playwright, teller

DENSITIES = {
    "folder-default": Scaling(spare_actors=1, max_actors=3),
    "s3-dense": Scaling(sessions_per_actor=50, calls_per_worker=50, spare_actors=1),
}


@pytest.fixture(scope="session")
def model():
    with Playwright() as playwright:
        yield playwright
    assert playwright.rejected == []


@pytest.fixture(scope="session", params=DENSITIES)
async def runtime(request, shared_ray, model, tmp_path_factory):
    on_s3 = request.param.startswith("s3")
    store = request.getfixturevalue("s3").new_url() if on_s3 else tmp_path_factory.mktemp("store")
    agent = teller(model.model(), limits=Limits(max_crashes=3))
    async with Runtime(agent, store=store, scaling=DENSITIES[request.param]) as running:
        yield running


@pytest.fixture
def session(runtime):
    return runtime.session("teller", uuid.uuid4().hex)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)


async def kill_actor(session):
    pid = (await session.status()).actor.pid
    os.kill(pid, signal.SIGKILL)
    return pid


def pid_of(runtime, name):
    """The process of one of the runtime's named actors, by the start of its name."""
    import ray

    from rayagent.cluster.actors import actor_names

    namespace = runtime._service.hosting.cluster.deployment.name
    (found,) = [each for each in actor_names(namespace) if each.startswith(name)]
    return ray.get(ray.get_actor(found, namespace).__ray_call__.remote(lambda _: os.getpid()))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def stored_events(session, kind):
    return [event async for event in session.events(follow=False) if event.type == kind]


async def outcomes(session):
    return [event.outcome for event in await stored_events(session, "tool.finished")]
