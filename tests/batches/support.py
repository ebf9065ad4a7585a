"""A model that does as each input says, and the files of a batch."""

import json

from rayagent.testing import call, http_error

COMMAND = ("batch", "desk.py", "rows.jsonl")
RESULTS = "rows.results.jsonl"


def respond(request):
    last = request.messages[-1]
    if last["role"] == "tool":
        return "Done."
    special = {"fail": http_error(404), "pay": call("pay", to="Ann"), "wire": call("wire")}
    text = str(last["content"])
    return special.get(text, f"Re: {text}")


def asked(model):
    return [request.messages[-1]["content"] for request in model.requests]


def write_rows(shell, *rows):
    (shell.folder / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def results(shell, name=RESULTS):
    """By id, of which none may be there twice."""
    lines = [json.loads(line) for line in (shell.folder / name).read_bytes().splitlines()]
    by_id = {line["id"]: line for line in lines}
    assert len(by_id) == len(lines)
    return by_id


def column(shell, field, name=RESULTS):
    return {id: result[field] for id, result in results(shell, name).items()}
