"""A question to the directory is asked again if its answer is lost."""

from rayagent.core.rules import quotas
from rayagent.core.rules.quotas import Allowance, Request, Use


def test_a_request_that_is_asked_about_twice_counts_once():
    use, allowed = Use(), Allowance(turns_per_minute=1, stored_bytes=15)
    request = Request("a", True, 10, "first")
    for now in (1, 2):
        assert quotas.refusal(use, allowed, request, now) is None
        quotas.admit(use, request, now)
    assert (list(use.starts), use.size) == ([1], 10)
    assert quotas.refusal(use, allowed, Request("a", True, 0, "second"), 3)

    for _ in range(2):
        quotas.give_back(use, request)
    assert use == Use()


def test_a_request_is_forgotten_after_a_minute():
    use = Use()
    quotas.admit(use, Request("a", False, 0, "old"), 1)
    quotas.admit(use, Request("a", False, 0, "new"), 30)
    use.forget_the_past(61)
    assert list(use.counted) == ["new"]
