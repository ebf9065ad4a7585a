"""A shell with no disk or process, and what must hold of the files that it changes."""

import asyncio

from rayagent.core.results import ResultWithFiles
from rayagent.core.workspace import NewFile, ShellState, content_digest, digest_in
from rayagent.shell.tool import ShellTool
from rayagent.tools.files import stored_in
from tests.simulation.verdicts import require


class Shell(ShellTool):
    """A command counts itself in a variable, copies or moves the last one's file, and adds one."""

    def __init__(self):
        options = {"effect": "read", "parallel": False, "failures": "raised"}
        super().__init__(None, False, 10, (), 1 << 20, 0, options)

    async def run_remotely(self, arguments, context, begin):
        stored, _ = stored_in(context.files)
        count = int(context.state.shell.variables.get("COUNT", 0))
        if not await begin():
            return None
        await asyncio.sleep(0.1 + len(arguments["command"]) % 2)
        files = {"shell/o": NewFile(kind="folder")}
        if last := stored.get("shell/last"):
            files[f"shell/{count}"] = NewFile(kind="executable", stored=(last.blob, last.size))
        files["shell/last"] = NewFile(context.call_id.encode())
        shell = ShellState(variables={"COUNT": str(count + 1)})
        return ResultWithFiles(f"Exit status 0.\nCommand {count + 1}.", files=files, shell=shell)


def commands_take_effect_once(client, life):
    changes = [each for each in life if each.type == "ShellChanged"]
    endings = [each for each in life if each.type in ("CallEnded", "BackgroundEnded")]
    started = {each["call"] for each in life if each.type == "CallStarted"}
    ran = [each for each in endings if each["tool"] == "shell" and each["call"] in started]
    for ended in ran:
        require("shell", ended["outcome"] != "unknown", "is unknown", ended)
    if any(each["outcome"] == "background" for each in ran):
        return  # Commands that overlap begin from the same files.
    succeeded = [each for each in ran if each["outcome"] == "ok"]
    entries = [[each.position[0] for each in facts] for facts in (changes, succeeded)]
    require("shell", entries[0] == entries[1], "changes and results are apart", entries)
    counts = [int(each["shell"]["variables"]["COUNT"]) for each in changes]
    first = counts[0] if counts and client.source else 1
    require("shell", counts == list(range(first, first + len(counts))), "miscounted", counts)


def files_have_their_contents(sim, client):
    files = {}
    for fact in client.story.facts:
        match fact.type:
            case "SessionDeleted":
                files = {}
            case "Forked":
                files = {path: blob for path, blob, _ in fact["heritage"]["files"]}
            case "FileWritten" | "FileDeleted":
                files[fact["path"]] = fact.get("blob")
    for path, blob in files.items():
        if blob and path.startswith("shell/"):
            data = sim.bucket.objects.get(f"{client.prefix}blobs/{blob}", b"")
            require("shell", content_digest(data) == digest_in(blob), "has lost", path, client.id)
