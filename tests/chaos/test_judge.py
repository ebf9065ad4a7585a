"""The judge passes a true record, and fails each doctored one for the right reason."""

from collections import Counter
from copy import deepcopy

import pytest

from tests.chaos.judge import Evidence, verdict
from tests.chaos.load import Receipt
from tests.chaos.soak import TOLERANCES, growth

REFUND = {"call_id": "c1", "tool": "refund", "arguments": {"key": "a"}}


def event(kind, turn="t1", **fields):
    return {"type": kind, "turn_id": turn, "cursor": "", **fields}


def true_record():
    history = [
        event("turn.queued", input="Refund a"),
        event("turn.started"),
        event("model.replied", text="", calls=[REFUND]),
        event("tool.finished", call_id="c1", outcome="ok"),
        event("model.started"),
        event("model.replied", text="All done", calls=[]),
        event("turn.finished", status="completed", output="All done"),
    ]
    deltas = [event("text.delta", text="All "), event("text.delta", text="done")]
    receipt = Receipt("approved", "s", "Refund a", "t1", approved=["c1"])
    receipt.streamed = deepcopy([*history[:5], *deltas, *history[5:]])
    receipt.ending = {"status": "completed", "output": "All done"}
    upserts = [{"key": "b", "idempotency_key": "k"}, {"key": "b", "idempotency_key": "k"}]
    retries = Counter(["503 unavailable", "500 from Serve's proxy"])
    return Evidence([receipt], {"s": history}, [{"key": "a"}], upserts, [], retries)


def history(record):
    return record.histories["s"]


def receipt(record):
    return record.receipts[0]


DOCTORINGS = {
    "lost inputs": {
        "was acknowledged": lambda record: history(record).pop(0),
    },
    "repeated writes": {
        "paid more than once": lambda record: record.payments.append({"key": "a"}),
        "more than one idempotency": lambda record: record.upserts[0].update(idempotency_key="j"),
    },
    "broken histories": {
        "the model refused": lambda record: record.rejections.append("An unanswered call."),
        "input twice": lambda record: history(record).append(
            history(record)[0] | {"turn_id": "t2"}
        ),
        "ended t1 twice": lambda record: history(record).append(history(record)[-1]),
        "t2 during t1": lambda record: history(record).insert(2, event("turn.started", "t2")),
        "0 results": lambda record: history(record).pop(3),
        "2 results": lambda record: history(record).insert(3, history(record)[3]),
        "shown to end": lambda record: receipt(record).ending.update(output="Otherwise"),
        "other events": lambda record: receipt(record).streamed.pop(1),
        "streamed 'done'": lambda record: receipt(record).streamed.pop(5),
        "ended as ok": lambda record: record.payments.clear(),
        "ended as cancelled": lambda record: history(record)[3].update(outcome="cancelled"),
        "without approval": lambda record: receipt(record).approved.clear(),
    },
    "stuck turns": {
        "never ended": lambda record: receipt(record).ending.update(status="waiting"),
        "instead of being resumed": lambda record: receipt(record).ending.update(status="failed"),
        "for its client": lambda record: setattr(receipt(record), "ending", None),
    },
    "wrong errors": {
        "answered 500 bad_config": lambda record: record.retries.update(["500 bad_config"]),
    },
}


def test_a_true_record_passes():
    assert verdict(true_record()) == {promise: [] for promise in DOCTORINGS}


@pytest.mark.parametrize(
    ("promise", "complaint"),
    [(promise, complaint) for promise, ways in DOCTORINGS.items() for complaint in ways],
)
def test_a_doctored_record_fails(promise, complaint):
    DOCTORINGS[promise][complaint](record := true_record())
    assert any(complaint in case for case in verdict(record)[promise])


@pytest.mark.parametrize("name", TOLERANCES)
def test_the_soak_forgives_warm_up_and_a_spike_but_not_growth(name):
    def series(*values):
        return [dict.fromkeys(TOLERANCES, 0) | {name: value} for value in values]

    assert growth(series(0, 100, 200, 300, 300, 300, 300, 900, 300)) == []
    (complaint,) = growth(series(0, 100, 200, 300, 400, 500, 600, 700, 800))
    assert complaint.startswith(f"{name} grew from 400 to 700")
