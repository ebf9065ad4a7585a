import gc
import os

import pytest

pytest_plugins = ["tests.support.stores", "tests.support.cluster", "tests.models.llama"]

_SLOW = (
    "tests/batches/test_command.py",
    "tests/batches/test_on_ray.py",
    "tests/cli/",
    "tests/cluster/",
    "tests/console/",
    "tests/mcp/test_on_ray.py",
    "tests/mcp/test_processes.py",
    "tests/protocols/test_stock_clients.py",
    "tests/serve/test_commands.py",
    "tests/serve/test_limits.py::test_generated_requests",
    "tests/simulation/test_broken_variants.py",
    "tests/simulation/test_fleet.py::test_no_waiting_approval_stays_missing",
    "tests/simulation/test_seeds.py::test_a_seed_replays_exactly_in_another_process",
    "tests/storage/test_buckets.py",
)
"""They start many processes or a browser, or search many seeds."""
_REPEATED_ON = {"tests/storage/test_stores.py": "[moto", "tests/storage/test_journal.py": "[s3"}
"""`make test` has the same tests on another store."""
_ONE_KILL_ON_RAY = "test_a_write_outlives_its_actor_and_the_model_sees_its_result[folder"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` leaves out the heavy tests, and `make test-heavy` has only those."""
    for item in items:
        is_slow = item.nodeid.startswith(_SLOW) and not item.name.startswith(_ONE_KILL_ON_RAY)
        repeat = _REPEATED_ON.get(item.nodeid.partition("::")[0])
        is_slow |= repeat is not None and repeat in item.name
        if is_slow or any(map(item.get_closest_marker, ("llama", "own_ray"))):
            item.add_marker("heavy")


def pytest_collection():
    gc.disable()


def pytest_collection_finish():
    """All that the tests import lives to the end, and each full collection would walk it again."""
    gc.freeze()
    gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def _forbid_skip(report):
    """CI installs every outside program, so a skip there means that a test went missing."""
    expected_failure = hasattr(report, "wasxfail")
    if report.skipped and not expected_failure and os.environ.get("RAYAGENT_TEST_NO_SKIPS") == "1":
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"RAYAGENT_TEST_NO_SKIPS=1 allows no skip. {reason}"
    return report
