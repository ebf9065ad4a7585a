"""The real executable, run in a test's folder: through pipes, or on a terminal."""

import asyncio
import os
import pty
import select
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from rayagent import Agent, Runtime
from rayagent.models.providers import PROVIDER_VARIABLES
from tests.cli import desk

EXECUTABLE = Path(sys.executable).with_name("rayagent")
CTRL_D = "\x04"
HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\u202egnp.exe\r[bold red]markup[/]"
_TIMEOUT = 240
"""Beside a chaos run on two cores, Ray can take a minute to start."""
_INHERITED_SETTINGS = ("RAYAGENT_", "FORCE_COLOR", "TTY_", *PROVIDER_VARIABLES)
# Ctrl-C reaches a process only from its controlling terminal, and only if it is not ignored.
_ON_A_TERMINAL = (
    "import os, signal, sys; os.login_tty(0); signal.signal(signal.SIGINT, signal.SIG_DFL); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)


class Shell(ExitStack):
    def __init__(self, folder, model):
        super().__init__()
        self.folder, self.model = folder, model
        self.store = folder / ".rayagent"
        shutil.copy(desk.__file__, folder)
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_INHERITED_SETTINGS)
        } | {
            "OPENAI_BASE_URL": model.url,
            "OPENAI_API_KEY": "test-key",
            "RAYAGENT_LOCAL": "1",
            "RAY_ADDRESS": "local",
            "USER": "operator",
            "TERM": "xterm",
            "COLUMNS": "200",
        }

    def run(self, *arguments, status=0, input="", **variables):
        done = subprocess.run(
            [EXECUTABLE, *arguments],
            cwd=self.folder,
            env=self.environment | variables,
            input=input.encode(),
            capture_output=True,
            timeout=_TIMEOUT,
        )
        # Decoded here, because text mode would hide a carriage return.
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def refusal(self, *arguments, **variables):
        """The one message with which the command fails."""
        stderr = self.run(*arguments, status=1, **variables).stderr
        assert stderr.startswith("Error: "), stderr
        return stderr

    def terminal(self, *arguments):
        return self.enter_context(Terminal(self, arguments))

    def ledger(self):
        ledger = self.folder / "ledger"
        return ledger.read_text().splitlines() if ledger.exists() else []

    def start_turn(self, session_id, input, *steps, agent="desk", **options):
        """Set a session up through the Python API, which saves starting a process."""
        self.model.add(*steps)
        defined = Agent(agent, model=self.model.model(), tools=desk.agent.tools, on_unknown="ask")

        async def converse():
            async with Runtime(defined, store=self.store, local=True, sweep=False) as runtime:
                return await (
                    await runtime.session(agent, session_id).send(input, **options)
                ).wait()

        return _run(converse())

    def events(self, session_id, kind):
        async def read():
            async with Runtime(store=self.store) as runtime:
                events = runtime.session("desk", session_id).events(follow=False)
                return [event async for event in events if event.type == kind]

        return _run(read())


class Terminal:
    def __init__(self, shell, arguments):
        self.screen, self._seen = b"", 0
        self._master, slave = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-c", _ON_A_TERMINAL, EXECUTABLE, *arguments],
            cwd=shell.folder,
            env=shell.environment,
            stdin=slave,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        assert b"Traceback" not in self.screen, self.screen.decode()

    def type(self, keys):
        os.write(self._master, keys.encode())

    def interrupt(self):
        # Python's readline misses a signal that comes while it handles a key.
        while psutil.Process(self.process.pid).status() != psutil.STATUS_SLEEPING:
            os.sched_yield()
        self.type("\x03")

    def expect(self, *texts):
        """Wait for each text in turn, after whatever was expected before."""
        deadline = time.monotonic() + _TIMEOUT
        for text in map(str.encode, texts):
            while (found := self.screen.find(text, self._seen)) < 0:
                assert self._read(deadline), f"No {text} in:\n{self.screen.decode()}"
            self._seen = found + len(text)

    def exit_status(self):
        deadline = time.monotonic() + _TIMEOUT
        while self._read(deadline):
            pass
        return self.process.wait(10)

    def _read(self, deadline):
        if not select.select([self._master], [], [], max(0, deadline - time.monotonic()))[0]:
            return False
        try:
            data = os.read(self._master, 65536)
        except OSError:  # How Linux says that the other end has closed.
            return False
        self.screen += data
        return bool(data)


def suggested(stderr, command):
    """The arguments of the first `rayagent sessions COMMAND` that the output suggests."""
    line = next(line for line in stderr.splitlines() if f"$ rayagent sessions {command}" in line)
    return shlex.split(line)[2:]


def assert_inert(text):
    assert "[bold red]markup[/]" in text
    assert not any(sequence in text for sequence in ("\x1b]", "\x1b[2J", "\x9b", "\u202e", "\r["))


def _run(work):
    # With a factory of its own, the runner leaves the async tests' event loop in place.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(work)
