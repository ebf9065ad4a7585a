"""All that outlives a cluster: the bucket, the scripted model, the ledger and the network."""

from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count

from rayagent import Scaling
from tests.chaos.client import Client
from tests.chaos.cluster import Cluster
from tests.chaos.network import MODEL, STORE
from tests.support.bank import Ledger, Playwright
from tests.support.stores import Bucket, Minio, aws_environment

DENSE = Scaling(sessions_per_actor=20, calls_per_worker=20, spare_actors=1, idle_timeout=2)
ONE_EACH = Scaling(sessions_per_actor=1, calls_per_worker=1, max_actors=8, idle_timeout=2)


class _MinioThatEndsWithUs(Minio):
    """If it outlived a run that is killed, it would keep the private network in existence."""

    def command(self):
        return ["setpriv", "--pdeathsig", "KILL", *super().command()]


class Testbed:
    """Without a `network`, everything is on loopback and nothing can be partitioned."""

    def __init__(self, folder, scaling, network, cleanup):
        self._folder, self._scaling, self._cleanup = folder, scaling, cleanup
        self.network = network
        minio = _MinioThatEndsWithUs if network else Minio
        self.minio = cleanup.enter_context(minio(folder / "minio"))
        self.bucket = Bucket(self.minio)
        self.model = cleanup.enter_context(Playwright())
        self.ledger = Ledger(folder)
        self._numbers = count(1)
        self._main = None

    async def cluster(self):
        """The main cluster, started anew if it was killed."""
        if self._main is None or self._main.killed:
            self._main = await self.another_cluster(workers=2)
        return self._main

    async def another_cluster(self, workers):
        logs = self._folder / f"cluster-{next(self._numbers)}"
        endpoint, model_url = self.minio.endpoint, self.model.url
        if self.network:
            endpoint = endpoint.replace("127.0.0.1", STORE)
            model_url = model_url.replace("127.0.0.1", MODEL)
        cluster = Cluster(logs, aws_environment(endpoint), workers, on_bridge=bool(self.network))
        self._cleanup.push_async_callback(cluster.kill)
        model, store = self.model.model(base_url=model_url), f"s3://{self.bucket.name}"
        await cluster.serve(model, store, self._scaling)
        return cluster

    def client(self, cluster):
        client = Client(cluster.port)
        self._cleanup.push_async_callback(client.http.aclose)
        return client

    def markers(self):
        pages = self.bucket.client.get_paginator("list_objects_v2")
        listing = pages.paginate(Bucket=self.bucket.name, Prefix="markers/")
        return sum(page["KeyCount"] for page in listing)


@asynccontextmanager
async def open_testbed(folder, scaling, network=None):
    async with AsyncExitStack() as cleanup:
        yield Testbed(folder, scaling, network, cleanup)
