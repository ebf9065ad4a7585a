"""The shipped files against Ray's own schemas. Nothing here launches anything."""

import re
import tomllib
from pathlib import Path

import pytest
import ray
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.serve import Application
from ray.serve._private.api import call_user_app_builder_with_args_if_necessary
from ray.serve.schema import ServeDeploySchema

from rayagent.cli.serve import application
from rayagent.cluster.starting import IDLE_WORKER_VARIABLE

ROOT = Path(__file__).parents[2]
ON_A_NODE = "/home/ray/app"


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_cluster_yaml():
    config = load("cluster.yaml")
    validate_config(prepare_config(config))
    assert config["file_mounts"][ON_A_NODE] == "."
    assert config["docker"]["image"].startswith(f"rayproject/ray:{ray.__version__}-")
    for node in config["available_node_types"].values():
        assert node["node_config"]["ImageId"].startswith("resolve:ssm:")
    for commands in (config["head_start_ray_commands"], config["worker_start_ray_commands"]):
        [start] = [command for command in commands if "ray start" in command]
        assert IDLE_WORKER_VARIABLE in start
    for path in re.findall(rf"{ON_A_NODE}/(\S+)", (ROOT / "cluster.yaml").read_text()):
        assert (ROOT / path).exists()


@pytest.mark.parametrize(
    "config",
    [
        load("deploy/serve.yaml"),
        yaml.safe_load(load("deploy/rayservice.yaml")["spec"]["serveConfigV2"]),
    ],
    ids=["serve.yaml", "rayservice.yaml"],
)
def test_a_serve_config_builds_its_application(config):
    [described] = ServeDeploySchema.model_validate(config).applications
    assert described.import_path == f"{application.__module__}:{application.__name__}"
    args = described.args | {"target": described.args["target"].replace(ON_A_NODE, str(ROOT))}
    assert isinstance(call_user_app_builder_with_args_if_necessary(application, args), Application)


def test_rays_autoscaler_understands_the_rayservice():
    spec = load("deploy/rayservice.yaml")["spec"]["rayClusterConfig"]
    resource = {"metadata": {"name": "rayagent", "namespace": "default"}, "spec": spec}
    workers = _derive_autoscaling_config_from_ray_cr(resource)["available_node_types"]["workers"]
    assert (workers["max_workers"], workers["resources"]) == (8, {"CPU": 4, "memory": 16 << 30})
    assert spec["rayVersion"] == ray.__version__


@pytest.mark.parametrize("name", ["cluster.yaml", "deploy/Dockerfile"])
def test_every_extra_is_installed(name):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert f"[{','.join(sorted(extras.keys() - {'dev'}))}]'" in (ROOT / name).read_text()


def test_the_dockerfile_copies_what_exists():
    text = (ROOT / "deploy" / "Dockerfile").read_text()
    assert f"FROM rayproject/ray:{ray.__version__}-" in text
    assert f"ENV {IDLE_WORKER_VARIABLE}=" in text
    copied = {name for line in re.findall(r"COPY \S+ (.+) \S+", text) for name in line.split()}
    assert all((ROOT / name).exists() for name in copied)
    let_in = re.findall(r"!(\S+)", (ROOT / "deploy" / "Dockerfile.dockerignore").read_text())
    assert copied == set(let_in)
