"""A script that becomes a stdio server, and leaves a watchdog to end it with its client.

A worker that is killed cannot stop its servers, and not every server exits when its input closes.
This is started in a new process group, which then holds all that the server starts.
"""

import os
import select
import signal
import sys
import time

_GRACE = 1.0


def watch() -> None:
    # The client learns of the server's death when these close, so the server alone may hold them.
    os.close(sys.stdout.fileno())
    os.close(sys.stderr.fileno())
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    hangup = select.poll()
    hangup.register(sys.stdin, select.POLLHUP)
    hangup.poll()
    for ending in (signal.SIGTERM, signal.SIGKILL):
        time.sleep(_GRACE)
        os.killpg(os.getpgrp(), ending)


def become(command: list[str]) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited.
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"Cannot start {command[0]}: {error.strerror}.")


if __name__ == "__main__":
    if os.getpgrp() != os.getpid():
        os.setsid()  # The watchdog ends its whole group, which must never be the client's.
    if os.fork():
        become(sys.argv[1:])
    else:
        watch()
