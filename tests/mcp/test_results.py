"""The rarer kinds of content."""

import pytest
from mcp_types import CallToolResult

from rayagent.mcp.results import convert
from rayagent.mcp.server import locate

SERVER = locate(["unused"], None, None, None, None, 1)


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
    ],
)
def test_content_becomes_text(content, structure, expected):
    answer = CallToolResult.model_validate({"content": content, "structuredContent": structure})
    result = convert(SERVER, answer, trim=False)
    assert (result.text, result.status, result.images) == (expected, "ok", ())


def test_a_failure_without_words_is_still_a_failure():
    result = convert(SERVER, CallToolResult(content=[], is_error=True), trim=False)
    assert (result.text, result.status) == ("The tool failed.", "error")
