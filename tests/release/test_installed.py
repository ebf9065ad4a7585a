"""rayagent as users get it: built as a wheel, and installed away from the checkout."""

import os
import re
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.own_ray

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHONPATH", "RAYAGENT_", "PIP_"))
    }
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "raylet" not in done.stdout + done.stderr
    return done.stdout


def packages_of(prefix):
    return Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix() for path in files if path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """A new environment with the wheel. Its dependencies are this one's, so it needs no network."""
    folder = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=CHECKOUT)
    (wheel,) = folder.glob("*.whl")
    prefix = folder / "environment"
    venv.create(prefix, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", prefix / "bin" / "python"]
    run(*pip, "install", "--no-index", "--no-deps", wheel, cwd=folder)
    # Python does not read the .pth files in these folders, so the checkout stays out of reach.
    (packages_of(prefix) / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return prefix


def test_the_wheel_has_the_whole_package_and_nothing_else(prefix):
    packages = packages_of(prefix)
    installed = files_in(packages / "rayagent")
    assert {"py.typed", "serve/console/static/index.html"} <= installed
    assert installed == files_in(CHECKOUT / "rayagent")
    others = {path.name for path in packages.iterdir() if path.suffix != ".dist-info"}
    assert others == {"rayagent", "dependencies.pth"}


def test_the_demo_pays_once_through_a_kill_from_another_folder(prefix, tmp_path):
    where = "import rayagent, sys; print(rayagent.__file__, *sys.path, sep='\\n')"
    source, *paths = map(Path, run(prefix / "bin/python", "-c", where, cwd=tmp_path).splitlines())
    assert source.is_relative_to(prefix)
    assert CHECKOUT not in paths

    output = run(prefix / "bin/rayagent", "demo", cwd=tmp_path)
    assert "The model is scripted" in output
    killed = re.search(r"SIGKILL to the session's actor, process (\d+)", output)[1]
    assert killed != re.search(r"Process (\d+) has the session now", output)[1]
    assert "Sorry about the teapot. Refunded 4200 cents, receipt R-" in output
    assert "ledger: 1 (4200 cents for order 7)" in output
    assert list(tmp_path.iterdir()) == []
