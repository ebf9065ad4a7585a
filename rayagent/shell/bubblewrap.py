"""The sandbox for real programs: Linux namespaces, set up by bubblewrap."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from rayagent.core.workspace import MOUNT_POINT
from rayagent.errors import ConfigError
from rayagent.shell import processes
from rayagent.shell.sandbox import Command, Exit, Output, Sandbox, check_memory

_NOBODY, _USER_INSIDE = 65534, "1000"
_PROGRAMS = ("usr", "bin", "sbin", "lib", "lib32", "lib64")
_SETTINGS = (
    *("alternatives", "ld.so.cache", "localtime"),
    *("ssl/certs", "ssl/openssl.cnf", "ca-certificates", "pki/ca-trust", "pki/tls/certs"),
)
_FOR_THE_NETWORK = ("/etc/resolv.conf", "/etc/nsswitch.conf")
_OWN_MOUNTS = ("dev", "proc", "tmp", "run", "etc", MOUNT_POINT[1:])
_GENERATED = {
    "/etc/passwd": f"agent:x:{_USER_INSIDE}:{_USER_INSIDE}:Agent:/tmp:/bin/bash\n",
    "/etc/group": f"agent:x:{_USER_INSIDE}:\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
_VARIABLES = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "EMAIL": "agent@sandbox.invalid",  # Git commits nothing without one.
}
_SPARE_PROCESSES = 8
"""The kernel's limit is this much higher than ours, so that the watch sees ours passed."""
_MAX_STATE_BYTES = 1 << 20

# The sandbox's first process. It sets the limits before any variable of the model's can take
# effect, and when it exits, the kernel ends all that the command left running.
_INIT = 'ulimit -c 0 -u "$1" -f "$2" && shift 2 && env -i "$@" </dev/null; exit $?'
_SHELL = """\
__keep() {{ {{ printf '%s\\0' "$PWD"; command -p env -0; }} >&{state}; }} 2>&-
trap __keep EXIT; cd -- "$1" 2>/dev/null; shift
source /run/command
{{ set +x -- $?; [[ $(trap -p EXIT) == *__keep* ]] || __keep; }} 2>&-; exit $1"""
"""The last line is for a command that has set a trap of its own."""


@dataclass(frozen=True, kw_only=True)
class Bubblewrap(Sandbox):
    """Needs Linux, bubblewrap 0.8 or newer, and the right to make a user namespace.

    Args:
        root: A folder with a whole system, such as an unpacked image, in place of the node's own.
        readable: More of the node's folders to show, each at its own path.
        variables: For every command, such as a PATH that includes one of those folders.
        memory: How many bytes its processes may use together. /tmp holds a quarter as much again.
        processes: How many processes and threads it may have.
    """

    root: str | os.PathLike[str] | None = None
    readable: Sequence[str | os.PathLike[str]] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    memory: int = 2 << 30
    processes: int = 256

    description = "Only /workspace and /tmp can be written, and /tmp is emptied after each command."
    remedy = (
        "It needs bubblewrap 0.8 or newer (apt-get install bubblewrap), bash, and user namespaces, "
        "which a container's seccomp or AppArmor profile may forbid. Under root it runs as nobody, "
        "who must be able to read its folders. The sandbox 'bashkit' needs none of that."
    )

    def __post_init__(self) -> None:
        check_memory(self.memory)
        if type(self.processes) is not int or self.processes < _SPARE_PROCESSES:
            raise ConfigError(f"processes= is a count of at least {_SPARE_PROCESSES}.")
        if isinstance(self.readable, str | os.PathLike):
            raise ConfigError("readable= takes a list, even of one folder.")
        if not all(Path(each).is_absolute() for each in (self.root or "/", *self.readable)):
            raise ConfigError("root= and readable= take absolute paths, as they are on each node.")

    @property
    def user(self) -> int | None:
        # The kernel limits none of root's processes, and root owns what /proc and /usr show.
        return _NOBODY if os.geteuid() == 0 else None

    async def run(self, command: Command, output: Output) -> Exit:
        if (program := shutil.which("bwrap")) is None:
            raise ConfigError("There is no program bwrap on the PATH.")
        usual = _VARIABLES | dict(self.variables)
        with ExitStack() as stack:
            texts = _GENERATED | {"/run/command": command.text}
            files = {path: stack.enter_context(_file_with(text)) for path, text in texts.items()}
            state = stack.enter_context(_file_with(""))
            arguments = [program, *self._isolation(command), *self._system(command)]
            for path, file in files.items():
                arguments += ["--ro-bind-data", str(file.fileno()), path]
            arguments += ["--bind", str(command.workspace), MOUNT_POINT, "--chdir", MOUNT_POINT]
            arguments += ["--remount-ro", "/dev", "--remount-ro", "/"]
            arguments += ["--setenv", "PATH", _VARIABLES["PATH"], "/bin/bash", "-c", _INIT, "bash"]
            arguments += [str(self.processes + _SPARE_PROCESSES), str(command.max_file_bytes >> 10)]
            arguments += [
                f"{name}={value}" for name, value in {**usual, **command.variables}.items()
            ]
            arguments += ["/bin/bash", "-c", _SHELL.format(state=state.fileno()), "bash"]
            status = await processes.run(
                [*arguments, command.folder],
                output,
                memory=self.memory,
                processes=self.processes,
                user=self.user,
                files=[state, *files.values()],
            )
            state.seek(0)
            return _exit(status, state.read(_MAX_STATE_BYTES), usual)

    def _isolation(self, command: Command) -> list[str]:
        size = str(self.memory // 4)
        return [
            *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
            *(["--share-net"] if command.network else []),
            *("--uid", _USER_INSIDE, "--gid", _USER_INSIDE, "--hostname", "sandbox"),
            *("--new-session", "--die-with-parent", "--as-pid-1"),
            *("--proc", "/proc", "--dev", "/dev"),
            *("--size", size, "--tmpfs", "/tmp", "--size", size, "--tmpfs", "/dev/shm"),
        ]

    def _system(self, command: Command) -> Iterator[str]:
        shown = self._from_the_root() | {Path(each): Path(each).resolve() for each in self.readable}
        if command.network:
            shown |= {each: each.resolve() for each in map(Path, _FOR_THE_NETWORK) if each.exists()}
        if whole := {each.resolve() for each in command.hidden} & set(shown.values()):
            raise ConfigError(f"{min(whole)} may not be readable. Name the folders inside it.")
        # Images often keep the application, with its settings, in /usr/src.
        hidden = [each.resolve() for each in (Path("/usr/src"), *command.hidden) if each.exists()]
        for inside, outside in sorted(shown.items()):
            if outside.is_symlink():
                yield from ("--symlink", str(outside.readlink()), str(inside))
                continue
            yield from ("--ro-bind", str(outside), str(inside))
            below = {each for each in hidden if outside in each.parents}
            for each in (each for each in sorted(below) if below.isdisjoint(each.parents)):
                covered = str(inside / each.relative_to(outside))
                cover = (
                    ("--size", "4096", "--tmpfs") if each.is_dir() else ("--ro-bind", os.devnull)
                )
                yield from (*cover, covered)

    def _from_the_root(self) -> dict[Path, Path]:
        """By its path in the sandbox, each path on the node."""
        if self.root is None:
            root, names = Path("/"), [*_PROGRAMS, *(f"etc/{each}" for each in _SETTINGS)]
        else:
            root, replaced = Path(self.root).resolve(), (*_GENERATED, *_FOR_THE_NETWORK)
            names = [each.name for each in root.iterdir() if each.name not in _OWN_MOUNTS]
            names += [
                f"etc/{e.name}" for e in root.glob("etc/*") if f"/etc/{e.name}" not in replaced
            ]
        return {Path("/", name): root / name for name in names if os.path.lexists(root / name)}


def _file_with(text: str) -> IO[bytes]:
    file = TemporaryFile(buffering=0)  # noqa: SIM115
    file.write(text.encode(errors="replace"))
    file.seek(0)
    return file


def _exit(status: int, state: bytes, usual: Mapping[str, str]) -> Exit:
    """The state is empty if the command replaced the shell, or exited under a trap of its own."""
    if not state:
        return Exit(status)
    folder, *exported = state.decode(errors="replace").split("\0")
    pairs = (each.partition("=") for each in exported if each)
    return Exit(
        status, folder, {name: value for name, _, value in pairs if usual.get(name) != value}
    )
