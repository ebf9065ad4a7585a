"""The program that runs one command in bashkit. It imports nothing of rayagent, to start quickly.

Its arguments are two file descriptors: one with the request, and one for the answer.
"""

import json
import os
import resource
import sys
import threading
from typing import Any

_LIMIT = "resource limit exceeded: "
_DAY = 86_400
"""The caller keeps the time."""


def main() -> None:
    with os.fdopen(int(sys.argv[1]), "rb") as asked:
        request = json.load(asked)
    threading.Thread(target=_exit_with_the_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (request["max_file_bytes"],) * 2)
    sys.path.append(request["library"])
    answer = _run(request)
    with os.fdopen(int(sys.argv[2]), "w") as answered:
        json.dump(answer, answered)


def _run(request: dict[str, Any]) -> dict[str, Any]:
    from bashkit import Bash, ExecutionProfile, FileSystem

    bash = Bash(
        cwd=request["mount_point"],
        env={"HOME": "/tmp"} | request["variables"],
        python=True,
        sqlite=True,
        profile=ExecutionProfile.Interactive,
        timeout_seconds=_DAY,
        network={"allow_all": True} if request["network"] else None,
    )
    bash.mount(request["mount_point"], FileSystem.real(request["workspace"], writable=True))
    bash.execute_sync("cd '{}'".format(request["folder"].replace("'", "'\\''")))
    result = bash.execute_sync(request["text"], on_output=_show)
    error, state = result.error or "", bash.shell_state()
    limit = f"it passed a limit: {error.removeprefix(_LIMIT)}" if error.startswith(_LIMIT) else ""
    if error and not limit:
        _show("", f"bash: {error}\n")
    if result.stdout_truncated or result.stderr_truncated:
        limit = limit or "it printed more than bashkit passes on. Send long output to a file"
    own = {name: value for name, value in state.env.items() if not name.startswith("BASHKIT_")}
    variables = dict(own.items() - {("HOME", "/tmp")})
    return {"status": result.exit_code, "limit": limit, "folder": state.cwd, "variables": variables}


def _show(stdout: str, stderr: str) -> None:
    sys.stdout.buffer.write((stdout + stderr).encode(errors="replace"))
    sys.stdout.buffer.flush()


def _exit_with_the_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    main()
    os._exit(0)  # There is nothing to clean up, and the interpreter's threads are slow to stop.
