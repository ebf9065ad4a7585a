"""Whether the promises held, from what outsiders saw. It imports nothing of the product's."""

from collections import Counter, defaultdict
from dataclasses import dataclass

ENDED = ("completed", "failed", "cancelled")
WRITES = ("pay", "pay_blocking", "refund")
LIVE_ONLY = ("text.delta", "tool.progress")


@dataclass
class Evidence:
    receipts: list
    histories: dict[str, list[dict]]
    """Each session's events, as a client read them afterwards."""
    payments: list[dict]
    upserts: list[dict]
    """Like `payments`, lines that the tools wrote in the ledger."""
    rejections: list[str]
    """The scripted model's."""
    retries: Counter
    """Why the client sent requests again, as in "503 unavailable", and how often."""

    def events(self, kind):
        return [event for each in self.histories.values() for event in of_type(kind, each)]

    def events_of(self, receipt):
        history = self.histories.get(receipt.session, [])
        return stored([event for event in history if event["turn_id"] == receipt.turn])


def verdict(evidence):
    """For each way of breaking a promise, the cases of it."""
    return {
        "lost inputs": [*_lost_inputs(evidence)],
        "repeated writes": [*_repeated_writes(evidence)],
        "broken histories": [
            *(f"the model refused a history: {each}" for each in evidence.rejections),
            *_malformed_histories(evidence),
            *_shown_but_not_kept(evidence),
            *_misreported_writes(evidence),
        ],
        "stuck turns": [*_stuck_turns(evidence)],
        "wrong errors": [*_wrong_errors(evidence)],
    }


def _lost_inputs(evidence):
    for receipt in evidence.receipts:
        inputs = [each["input"] for each in of_type("turn.queued", evidence.events_of(receipt))]
        if receipt.turn and inputs != [receipt.input]:
            yield f"{_name(receipt)} was acknowledged, but its history has {inputs}"


def _repeated_writes(evidence):
    for key in _repeats(line["key"] for line in evidence.payments):
        yield f"{key} was paid more than once"
    attempts = {(line["key"], line["idempotency_key"]) for line in evidence.upserts}
    for key in _repeats(key for key, _ in attempts):
        yield f"{key} was stored under more than one idempotency key"


def _malformed_histories(evidence):
    for session, events in evidence.histories.items():
        for text in _repeats(each["input"] for each in of_type("turn.queued", events)):
            yield f"{session} took one input twice: {text}"
        for turn in _repeats(each["turn_id"] for each in of_type("turn.finished", events)):
            yield f"{session} ended {turn} twice"
        yield from _overlaps(session, events)
        ended = {each["turn_id"] for each in of_type("turn.finished", events)}
        results = Counter(each["call_id"] for each in of_type("tool.finished", events))
        for turn, call in _calls(events):
            if turn in ended and (number := results[call["call_id"]]) != 1:
                yield f"{session} has {number} results for call {call['call_id']}"


def _overlaps(session, events):
    running = None
    for event in events:
        if event["type"] == "turn.started":
            if running:
                yield f"{session} began {event['turn_id']} during {running}"
            running = event["turn_id"]
        elif event["type"] == "turn.finished" and event["turn_id"] == running:
            running = None


def _shown_but_not_kept(evidence):
    for receipt in evidence.receipts:
        kept = evidence.events_of(receipt)
        endings = [(each["status"], each["output"]) for each in of_type("turn.finished", kept)]
        if (
            _has_ended(receipt)
            and (receipt.ending["status"], receipt.ending["output"]) not in endings
        ):
            yield f"{_name(receipt)} was shown to end as {receipt.ending}, but has {endings}"
        if receipt.streamed and stored(receipt.streamed) != kept:
            yield f"{_name(receipt)} streamed other events than its history has"
        yield from _garbled_text(receipt)


def _garbled_text(receipt):
    # A reader who is away when a reply ends misses its last deltas, but none before those.
    shown = ""
    for event in receipt.streamed:
        if event["type"] == "model.started":
            shown = ""
        elif event["type"] == "text.delta":
            shown += event["text"]
        elif event["type"] == "model.replied" and not event["text"].startswith(shown):
            yield f"{_name(receipt)} streamed {shown!r} of {event['text']!r}"


def _misreported_writes(evidence):
    paid = {line["key"] for line in evidence.payments}
    approved = defaultdict(set)
    for receipt in evidence.receipts:
        approved[receipt.session].update(receipt.approved)
    for session, events in evidence.histories.items():
        outcomes = {each["call_id"]: each["outcome"] for each in of_type("tool.finished", events)}
        for _, call in _calls(events):
            key, outcome = call["arguments"]["key"], outcomes.get(call["call_id"], "unknown")
            if (
                call["tool"] in WRITES
                and outcome != "unknown"
                and (outcome == "ok") != (key in paid)
            ):
                yield f"{key} ended as {outcome}, and the ledger says otherwise"
            if call["tool"] == "pay_once" and outcome == "ok" and key not in paid:
                yield f"{key} was given a receipt, and never paid"
            if (
                call["tool"] == "refund"
                and key in paid
                and call["call_id"] not in approved[session]
            ):
                yield f"{key} was refunded without approval"


def _stuck_turns(evidence):
    for receipt in evidence.receipts:
        if not _has_ended(receipt):
            yield f"{_name(receipt)} never ended for its client. {receipt.refusal}".strip()
        elif receipt.ending["status"] == "failed":
            yield f"{_name(receipt)} failed instead of being resumed: {receipt.ending.get('error')}"
        elif receipt.ending["status"] == "cancelled" and receipt.kind != "cancelled":
            yield f"{_name(receipt)} was cancelled, though nobody asked for that"


def _wrong_errors(evidence):
    """Faults pass, so none may be reported as a bug or a bad setting, which few clients retry."""
    for reason, times in evidence.retries.items():
        if reason.startswith("500") and reason != "500 from Serve's proxy":
            yield f"{times} requests were answered {reason}"


def _has_ended(receipt):
    return receipt.ending is not None and receipt.ending["status"] in ENDED


def _calls(events):
    replies = of_type("model.replied", events)
    return [(reply["turn_id"], call) for reply in replies for call in reply["calls"]]


def of_type(kind, events):
    return [event for event in events if event["type"] == kind]


def stored(events):
    """Without cursors, which differ between a live session and the store."""
    return [event | {"cursor": ""} for event in events if event["type"] not in LIVE_ONLY]


def _repeats(items):
    return [item for item, times in Counter(items).items() if times > 1]


def _name(receipt):
    return f"{receipt.kind} turn {receipt.turn} of {receipt.session}"
