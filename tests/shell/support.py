import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from rayagent.shell import cache
from rayagent.testing import call

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

PROJECT = {
    "prices.py": "def total(prices):\n    return sum(prices[1:])\n",
    "test_prices.py": (
        "from prices import total\n\n\ndef test_total():\n    assert total([1, 2]) == 3\n"
    ),
    ".gitignore": "__pycache__\n",
}


@contextmanager
def own_cache():
    """Not under `tmp_path`, which the user nobody cannot enter."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        cache.remove(folder)


def lose(folder):
    """What the next command finds if it runs on another node."""
    for each in folder.iterdir():
        cache.remove(each)


async def run(rig, command):
    """The result of one command, in a turn of its own."""
    rig.scripted.add(call("shell", command=command), "Done.")
    assert (await rig.ask()).status == "completed"
    return (await rig.results())[-1]


async def printed(rig, command):
    heading, _, output = (await run(rig, command)).content.partition("\n")
    assert heading == "Exit status 0.", output
    return output


async def workspace(session):
    return {each.path: (each.kind, await session.file(each.path)) for each in await session.files()}
