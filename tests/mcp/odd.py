"""A server that is written by hand, and so can answer with what no MCP library would send.

    python odd.py FOLDER

`plan.json` in the folder holds the text of each answer, by method or by tool, with @ID for the
request's id. An answer of null is never sent, and `EXIT` ends the process. Later pages of tools are
under "tools/list:CURSOR".
"""

import gzip
import json
import secrets
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def envelope(members):
    return '{"jsonrpc":"2.0","id":@ID,' + members + "}"


def result(value):
    return envelope(f'"result":{json.dumps(value)}')


def worded(text):
    return result({"content": [{"type": "text", "text": text}]})


def with_status(status, body):
    """Over HTTP only. The body of a redirect is also its location."""
    return f"HTTP {status} {body}"


EXIT = "exit"
USUAL = {"initialize": result({"protocolVersion": "2025-06-18", "capabilities": []})}
UNKNOWN = envelope('"error":{"code":-32601,"message":"Method not found"}')


def note(folder, what, key, **more):
    with (folder / "ledger").open("a") as ledger:
        ledger.write(json.dumps({"what": what, "key": key, **more}) + "\n")


def answer(folder, line):
    request = json.loads(line)
    if "id" not in request or "method" not in request:
        note(folder, "unanswered", request.get("id"), line=line)
        return None
    name = request["params"]["name"] if request["method"] == "tools/call" else request["method"]
    if "cursor" in request.get("params", {}):
        name += f":{request['params']['cursor']}"
    note(folder, request["method"], name, line=line)
    text = (USUAL | json.loads((folder / "plan.json").read_text())).get(name, UNKNOWN)
    return text and text.replace("@ID", json.dumps(request["id"]))


def http_server(folder, transport):
    """With `resumed`, each stream ends before its answer, which the client has to ask for."""
    owed = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            line = self.rfile.read(int(self.headers["content-length"])).decode()
            self.record(json.loads(line).get("method"))
            text = answer(folder, line)
            if text and text.startswith("HTTP "):
                _, status, body = text.split(" ", 2)
                self.reply(int(status), "application/json", body)
                return
            if transport == "json" or not text:
                self.reply(200 if text else 202, "text/plain", text or "")
                return
            events = "".join(f"data: {line}\n\n" for line in text.split("\n"))
            if transport == "resumed":
                owed.append(events)
                events = f"id: {len(owed) - 1}\nretry: 1\ndata:\n\n"
            self.reply(200, "text/event-stream", events)

        def do_GET(self):
            self.record(None)
            if last := self.headers["last-event-id"]:
                self.reply(200, "text/event-stream", owed[int(last)])
            else:
                self.reply(405, "text/plain", "")

        def do_DELETE(self):
            self.record(None)
            self.reply(200, "text/plain", "")

        def record(self, method):
            self.session = self.headers["mcp-session-id"]
            version = self.headers["mcp-protocol-version"]
            note(folder, self.command, method, session=self.session, version=version)
            if method == "initialize":
                self.session = secrets.token_hex(8)

        def reply(self, status, content_type, text):
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.send_header("content-encoding", "gzip")
            if self.session:
                self.send_header("Mcp-Session-Id", self.session)
            if 300 <= status < 400:
                self.send_header("location", text)
            self.end_headers()
            self.wfile.write(gzip.compress(text.encode()))

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if text := answer(Path(sys.argv[1]), line.decode()):
            if text == EXIT:
                break
            sys.stdout.buffer.write(f"{text}\n".encode())
            sys.stdout.flush()
