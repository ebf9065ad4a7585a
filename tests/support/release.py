"""The source of release 0.1.0, from this checkout's history."""

import subprocess

from tests.support.docs import CHECKOUT


def extract_release(folder):
    archive = subprocess.check_output(["git", "archive", "563d6ac", "rayagent"], cwd=CHECKOUT)
    subprocess.run(["tar", "--extract"], input=archive, cwd=folder, check=True)
