"""Running a sandbox's process, watching all that it starts, and ending them together."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

from rayagent.concurrency import first_of, in_thread
from rayagent.shell.sandbox import LimitExceeded, Output

_WATCH_EVERY = 0.1


async def run(
    arguments: Sequence[str],
    output: Output,
    *,
    memory: int,
    processes: int | None = None,
    user: int | None = None,
    files: Sequence[IO[bytes]] = (),
) -> int:
    """Its exit status. It inherits the `files`, and none of this process's variables.

    Its standard input is a pipe that is closed only when this process ends.
    """
    as_user: dict[str, Any] = {"user": user, "group": user, "extra_groups": []} if user else {}
    # A child inherits the signals that its thread blocks, and Ray blocks SIGINT.
    blocked = signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        process = subprocess.Popen(
            arguments,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={},
            cwd="/",
            pass_fds=[each.fileno() for each in files],
            start_new_session=True,
            umask=0o022,
            **as_user,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    assert process.stdin and process.stdout
    with process.stdin, process.stdout:
        try:
            if user:  # Or it could not open /dev/stderr.
                os.fchown(process.stdout.fileno(), user, user)
            await first_of(_relay(process.stdout, output), _watch(process.pid, memory, processes))
        except BaseException:
            await in_thread(_end, process)
            raise
        return await in_thread(process.wait)


async def _relay(pipe: IO[bytes], output: Output) -> None:
    loop, is_ready = asyncio.get_running_loop(), asyncio.Event()
    os.set_blocking(descriptor := pipe.fileno(), False)
    loop.add_reader(descriptor, is_ready.set)
    try:
        while await is_ready.wait():
            is_ready.clear()
            with suppress(BlockingIOError):
                if not (data := os.read(descriptor, 1 << 16)):
                    return
                output(data)
    finally:
        loop.remove_reader(descriptor)


async def _watch(pid: int, memory: int, processes: int | None) -> None:
    while True:
        await asyncio.sleep(_WATCH_EVERY)
        threads, size = await asyncio.to_thread(_use, pid, exactly=False)
        if size > memory:
            threads, size = await asyncio.to_thread(_use, pid, exactly=True)
        if processes and threads > processes:
            raise LimitExceeded(f"it had over {processes:,} processes and threads")
        if size > memory:
            raise LimitExceeded(f"it used over {memory >> 20:,} MiB of memory")


def _use(pid: int, exactly: bool) -> tuple[int, int]:
    """Threads and bytes. A deleted file that is still open counts, since no other check sees it."""
    threads = size = 0
    deleted = {}
    for process in _tree(pid):
        with suppress(psutil.Error, OSError):
            threads += process.num_threads()
            # The quick way counts a page again for each process that shares it.
            is_pss = exactly and psutil.LINUX
            size += process.memory_full_info().pss if is_pss else process.memory_info().rss
            for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
                with suppress(OSError):
                    if (stat := descriptor.stat()).st_nlink == 0:
                        deleted[stat.st_dev, stat.st_ino] = stat.st_blocks * 512
    return threads, size + sum(deleted.values())


def _tree(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        top = psutil.Process(pid)
        return [top, *top.children(recursive=True)]
    return []


def _end(process: "subprocess.Popen[bytes]") -> None:
    # Its children first. Bubblewrap then exits by itself, once the kernel has ended every process
    # in the sandbox, which is how we know that they are gone.
    if children := _tree(process.pid)[1:]:
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
    process.kill()
    process.wait()
