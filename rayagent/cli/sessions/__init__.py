"""`rayagent sessions`: stored sessions, with no agent's code and no Ray."""

import typer

from rayagent.cli.env_file import WithEnvFile
from rayagent.cli.sessions import answering, by_id, files, many

app = typer.Typer(no_args_is_help=True, help="Read, answer and delete stored sessions.")
app.command("list", cls=WithEnvFile)(many.list_sessions)
for command in (by_id.show, by_id.export, by_id.delete):
    app.command(cls=WithEnvFile)(command)
for of_many in (many.totals, many.erase, many.index):
    app.command(cls=WithEnvFile, rich_help_panel="Many sessions at once")(of_many)
for answer in (answering.approve, answering.deny, answering.respond, answering.settle):
    app.command(cls=WithEnvFile, rich_help_panel="Answers to waiting calls")(answer)
for of_files in (files.upload, files.download, files.diff):
    app.command(cls=WithEnvFile, rich_help_panel="Files")(of_files)
