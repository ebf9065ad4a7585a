"""Ray's own autoscaler, with the provider that starts its nodes on this machine."""

import asyncio
import json

import pytest
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID as HEAD

from tests.support.bank import script, use

pytestmark = [pytest.mark.own_ray, pytest.mark.alone, pytest.mark.timeout(600)]


def node_type(max_workers, **resources):
    resources |= {"memory": 8 << 30, "object_store_memory": 100_000_000}
    return {"resources": resources, "node_config": {}, "max_workers": max_workers}


async def start_with_autoscaler(cluster, folder):
    # As an external provider, since Ray's wheel lacks the defaults of the type `fake_multinode`.
    provider = {"type": "external", "module": "tests.nodes.provider.Provider"}
    provider |= {"gcs_address": cluster.address, "head_node_id": HEAD}
    provider |= dict.fromkeys(
        ["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True
    )
    config = {
        "cluster_name": "fake",
        "provider": provider | {"launch_multiple": True},
        "max_workers": 3,
        "file_mounts": {},
        "cluster_synced_files": [],
        "head_start_ray_commands": [],
        "worker_start_ray_commands": [],
        "idle_timeout_minutes": 0.1,
        "upscaling_speed": 1.0,
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": node_type(0, CPU=1),
            "cpu": node_type(1, CPU=1),
            "gpu": node_type(1, CPU=1, GPU=1),
        },
    }
    for kind in ("initialization", "setup", "head_setup", "worker_setup"):
        config[f"{kind}_commands"] = []
    (folder / "autoscaler.json").write_text(json.dumps(config))
    plain = cluster.environment
    cluster.environment = plain | {
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": HEAD,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD,
    }
    await cluster.start_head(f"--autoscaling-config={folder / 'autoscaler.json'}")
    cluster.environment = plain


async def test_nodes_are_added_under_load_and_removed_after_it(cluster, tmp_path):
    await start_with_autoscaler(cluster, tmp_path)
    await cluster.deploy(replica_idle_timeout=5)
    assert await cluster.nodes() == {HEAD}

    async with cluster.client() as client, asyncio.timeout(300):
        hosts = set()

        async def work(session):
            while not hosts - {HEAD}:
                text = script(use("compute", seconds=2), use("pay", key=session.id))
                state = await (await session.send(text, metadata=cluster.ledger.metadata)).wait()
                assert state.output == f"computed|receipt for {session.id}"
                if actor := (await session.status()).actor:
                    hosts.add(actor.node)
                await asyncio.sleep(0.5)  # A session moves only between turns.

        await asyncio.gather(*(work(client.session("teller", f"s{n}")) for n in range(4)))
        assert hosts <= await cluster.nodes()

        turn = await client.session("teller", "gpu").send(
            script(use("infer")), metadata=cluster.ledger.metadata
        )
        assert (await turn.wait()).output == "inferred"

        # The application stays deployed, with its spare actors.
        while await cluster.nodes() != {HEAD}:
            pass
        turn = await client.session("teller", "s0").send(script())
        assert (await turn.wait()).output == "hello"
