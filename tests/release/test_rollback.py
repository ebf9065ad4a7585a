"""Release 0.1.0 itself, on the stores that this one wrote."""

import json
import shutil
import subprocess
import sys

from tests.release.stored import (
    FORMAT_2_STORE,
    OPEN_AGENT_STORE,
    REPAIRS_STORE,
    ROLLOUTS_STORE,
    SHELL_STORE,
)
from tests.support.release import extract_release

_READ_EACH = """
import asyncio, sys
from pathlib import Path
import rayagent

async def main():
    assert Path(rayagent.__file__).is_relative_to(Path.cwd())
    for line in sys.stdin:
        store, agent, session = line.rstrip("\\n").split("\\t")
        async with rayagent.Runtime(store=store) as runtime:
            try:
                status = await runtime.session(agent, session).status()
                print("opens" if status.updated_at else "missing")
            except rayagent.RayAgentError as error:
                print(error.code)

asyncio.run(main())
"""


def test_it_opens_the_sessions_of_format_1_and_refuses_the_others(tmp_path):
    extract_release(tmp_path)
    expected = {}
    for root in (REPAIRS_STORE, FORMAT_2_STORE, OPEN_AGENT_STORE, ROLLOUTS_STORE, SHELL_STORE):
        store = shutil.copytree(root, tmp_path / root.name)
        for journal in store.glob("sessions/*/*/journal"):
            entries = [json.loads(each.read_bytes()) for each in sorted(journal.glob("*/*"))]
            [opened] = [e for e in entries[0]["milestones"] if e["type"] == "SessionOpened"]
            is_new = any(each["format"] > 1 for each in entries)
            line = f"{store}\t{opened['agent']}\t{opened['session']}\n"
            expected[line] = "journal_too_new" if is_new else "opens"

    found = subprocess.check_output(
        [sys.executable, "-c", _READ_EACH], input="".join(expected), cwd=tmp_path, text=True
    )

    assert dict(zip(expected, found.split(), strict=True)) == expected
    assert set(expected.values()) == {"opens", "journal_too_new"}
