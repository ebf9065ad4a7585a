"""Which returned values count as the failure of their call."""

import pytest

from rayagent.tools.definition import tool
from rayagent.tools.output import to_result
from rayagent.tools.running import run_verify
from tests.tools.support import CONTEXT, run

PYTEST_LOG = "FAILED tests/test_api.py::test_get - ReadTimeout: timed out\n1 failed in 3s"
UNITTEST_LOG = "ERROR: test_get (api.Tests)\nReadTimeout: timed out\n\nRan 4 tests in 3s"

SUCCESSES = [
    *({"error": each} for each in (None, False, "", 0.03, 2, "0.03", "none", [], {}, [0.1, 0.2])),
    {"error": {"mean": 0.1, "max": 0.4}},
    {"error": {"code": 0, "message": "fine"}},
    {"ok": True, "error": "the first try was declined"},
    [{"error": "a row of a log"}],
    "Failed payment on order 3",
    "Failed: 0, passed: 9",
    "Error rate is 3%",
    "Error handling in Go: a guide",
    "Error: 0.03",
    "Errors: 0",
    "error.log",
    "ERROR:root:no such order\nINFO:root:retried",
    "Sent after the first request timed out",
    PYTEST_LOG,
    UNITTEST_LOG,
    "FAILED tests/test_api.py::test_get\nE   httpx.ReadTimeout: timed out",
    "ERROR tests/test_api.py - ReadTimeout\n1 error in 3s",
    "FAILED test_get - ReadTimeout\n1 failed, 3 passed",
]
AMBIGUOUS = [
    "Error, the request timed out",
    "Error\nRequest timed out",
    "Error — request timed out",
    "ERROR timeout after 30s",
    "ERROR Net::ReadTimeout",
    "Error:ReadTimeout:timed out",
    "Failed payment: gateway timed out",
    "ERROR:root:request timed out\nINFO:root:retried",
    "ERROR 2030-01-02 09:00 request timed out",
    f"{PYTEST_LOG}\nThe upload of the report timed out.",
    {"error": 1, "message": "request timed out"},
    {"error": {"code": 0, "message": "cURL error 28: Operation timed out"}},
    {"error": -32603, "message": "Internal server error"},
    {"ok": True, "error": "the gateway timed out"},
]
FAILURES = [
    {"ok": False},
    {"success": False},
    {"isError": True},
    *({"error": each} for each in (True, 404, "no such order", ["no key"], {"email": ["taken"]})),
    {"error": ValueError("no such order")},
    {"success": False, "error": PYTEST_LOG},
    '{"ok": false}',
    "Error",
    "Error: no such order",
    "Error: 500 items is over the limit",
    "error[E0425]: no such value",
    "Error executing tool pay: no such order",
    "  failed to find it",
    "Failed.",
]
UNKNOWN = [
    "Error: request timed out",
    "Error: the upload timed out\n12 passed in 3s",
    "Error: latest attempt timed out; 2 passed, 1 pending",
    "Error: test payment timed out\n2 passed",
    f"Error: the deploy failed.\nIts request timed out.\n{PYTEST_LOG}",
    {"ok": False, "error": "2 passed, and then the request timed out"},
    "Error 503",
    "Error code: 502",
    "Error sending the payment (connection reset)",
    "Failed with status code 500.",
    {"ok": False, "status": 503},
    {"error": {"code": 504}},
]
BY_STATUS = {"ok": SUCCESSES, "ambiguous": AMBIGUOUS, "error": FAILURES, "uncertain": UNKNOWN}


@pytest.mark.parametrize(
    ("value", "status"),
    [(value, status) for status, values in BY_STATUS.items() for value in values],
    ids=str,
)
def test_only_a_plain_report_of_failure_is_guessed_to_be_one(value, status):
    assert to_result(value).status == status
    assert to_result(value, failures="raised").status == "ok"


async def test_a_tool_can_ask_that_only_exceptions_count():
    @tool(failures="raised", verify=lambda: {"error": "card declined"})
    def last_log_line(reachable: bool):
        if not reachable:
            raise TimeoutError
        return "Error: request timed out"

    assert (await run(last_log_line, reachable=True)).status == "ok"
    assert (await run(last_log_line, reachable=False)).status == "uncertain"
    found = await run_verify(last_log_line, {"reachable": False}, CONTEXT)
    assert found.text == '{"error":"card declined"}'


async def test_a_verify_that_may_have_timed_out_has_found_nothing():
    pay = tool(lambda: "Paid.", name="pay", verify=lambda: "Error, the request timed out")
    assert await run_verify(pay, {}, CONTEXT) is None
