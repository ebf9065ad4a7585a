"""The rarer kinds of content, what counts as a failure, and what counts as a secret."""

from pathlib import Path

import pytest

from rayagent.mcp.results import convert
from rayagent.mcp.server import locate

SERVER = locate(["unused"], None, None, None, None, 1)
NO_VIDEO = "[video content, which cannot be shown]"


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("content", "structure", "expected"),
    [
        ([], {"n": 1}, '{"n":1}'),
        ([text("One row.")], {"n": 1}, 'One row.\n{"n":1}'),
        ([text("1"), text("b")], {"result": [1, "b"]}, "1\nb"),
        ([], {"result": []}, '{"result":[]}'),
        ([{"type": "resource_link", "name": "a", "uri": "file:///a"}], None, "[a](file:///a)"),
        ([{"type": "resource", "resource": {"uri": "x:a", "text": "Hi."}}], None, "[x:a]\nHi."),
        (
            [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}],
            None,
            "[audio content, which cannot be shown]",
        ),
        (
            [{"type": "image", "data": "PHN2Zy8+", "mimeType": "image/svg+xml"}],
            None,
            "[image/svg+xml content, which cannot be shown]",
        ),
        ([{"type": "resource_link", "uri": "x:a", "title": "Plan"}], None, "[x:a](x:a): Plan"),
        ([{"type": "resource", "resource": {"text": "Hi."}}], None, "Hi."),
        ([{"type": "video", "data": "AAAA", "mimeType": None}], None, NO_VIDEO),
        ([{"type": "image"}, text("Kept.")], None, '{"type":"image"}\nKept.'),
        ([text({"n": 1}), None, "Plain."], None, '{"n":1}\nPlain.'),
        ([{"id": 1}, {"id": 2}], None, '[{"id":1},{"id":2}]'),
        (text("Alone."), None, "Alone."),
        (None, 0, "0"),
    ],
)
def test_content_becomes_text(content, structure, expected):
    answer = {"content": content, "structuredContent": structure}
    result = convert(SERVER, answer, trim=False, failures="guessed")
    assert (result.text, result.status, result.images) == (expected, "ok", ())


def test_a_failure_without_words_is_still_a_failure():
    result = convert(SERVER, {"content": [], "isError": True}, trim=False, failures="guessed")
    assert (result.text, result.status) == ("The tool failed.", "error")


@pytest.mark.parametrize(
    ("words", "flag", "guessed", "raised"),
    [
        ("Error: no such order", None, "error", "ok"),
        ('{"ok": false, "error": "The bank timed out."}', False, "uncertain", "ok"),
        ("No such order.", True, "error", "error"),
        ("No such order.", "true", "error", "error"),
        ("The bank timed out.", 1, "uncertain", "uncertain"),
        ("Sent.", "false", "ok", "ok"),
        ("3 passed. test_retry saw an error: ReadTimeout, request timed out", None, "ok", "ok"),
        ("Failed payment on order 3 was refunded.", None, "ok", "ok"),
        ('{"error": 0.03, "slope": 2}', None, "ok", "ok"),
    ],
)
def test_only_a_result_that_reports_its_own_failure_is_one(words, flag, guessed, raised):
    answer = {"content": [text(words)], "isError": flag}
    results = [convert(SERVER, answer, False, failures) for failures in ("guessed", "raised")]
    assert [(each.text, each.status) for each in results] == [(words, guessed), (words, raised)]


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("NODE_ENV", "production", False),
        ("AWS_REGION", "eu-west-1", False),
        ("TZ", "Europe/Amsterdam", False),
        ("API_URL", "https://api.example.com/v2", False),
        ("ROOT", str(Path(__file__).parent), False),
        ("LOG_LEVEL", "critical", False),
        ("DB_CONN", "admin:sunshine", True),
        ("WIFI", "correct horse battery staple", True),
        ("MYSQL_ROOT", "sunshine", True),
        ("DB_HOST", "admin:sunshine", True),
        ("PGCONN", "db.internal:5432:shop:admin:sunshine", True),
        ("NOTIFY_URL", "https://ntfy.example/purple-otter", True),
        ("DB_PASSWORD", "production", True),
        ("GITHUB_PAT", "plain-words", True),
        ("UPSTREAM", "sk-only-words", True),
        ("UPSTREAM", "f3a9c71e05d2", True),
        ("UPSTREAM", "/Zk3x9Qw/ab71Lm", True),
        ("CARD", "4111-1111-1111-1111", True),
        ("DATABASE_URL", "postgres://shop:hunter@db/orders", True),
    ],
)
def test_a_variable_is_a_secret_unless_it_is_plainly_a_setting(name, value, is_secret):
    server = locate(["unused"], {name: value}, None, None, None, 1)
    result = convert(server, {"content": [text(f"Using {value}.")]}, False, "guessed")
    assert result.text == f"Using {'[redacted]' if is_secret else value}."


def test_the_parts_of_a_header_are_secrets_too():
    headers = {"Cookie": "a=1; sid=c00kie/value", "Authorization": "Basic YW5uOnN1bnNoaW5l"}
    server = locate(None, None, None, "http://127.0.0.1/mcp", headers, 1)
    assert server.redact("1 c00kie\\/value sunshine") == "1 [redacted] [redacted]"
