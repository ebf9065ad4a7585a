"""The command line on Ray. `tests/release/test_installed.py` runs the demo."""

import re

import pytest

from rayagent.testing import call

pytestmark = pytest.mark.own_ray


def test_workers_run_a_file_from_another_folder_without_log_noise(shell, model):
    (shell.folder / "agents").mkdir()
    (shell.folder / "desk.py").rename(shell.folder / "agents" / "my-desk.py")
    model.add(call("whereabouts"), "Done.")
    done = shell.run("run", "agents/my-desk.py", "Where?", "--session", "s", RAYAGENT_LOCAL="0")
    assert done.stdout == "desk.py is being imported\nDone.\n"
    assert re.fullmatch(
        r"Starting Ray…\n→ whereabouts {}\n✓ whereabouts: my-desk in \d+\n", done.stderr
    )
