"""How each milestone changes the state. Nothing is decided here: the rules did that."""

from dataclasses import fields, replace

from rayagent.core import milestones as m
from rayagent.core.commands import ForkSnapshot
from rayagent.core.fold import calls, conversation, files, listing, secrets, sub_agents, turns
from rayagent.core.repairs import Repair
from rayagent.core.state import Delegation, Dropped, Input, State
from rayagent.core.workspace import ShellState

_OWNERS_KEPT = 100


def apply(state: State, record: m.Record) -> None:
    turn, at = state.turn, record.at
    # The time before a change of owner is not work: the session may have been down for all of it.
    if turn and turn.working_since is not None and not isinstance(record.milestone, m.Acquired):
        turn.worked += max(0, at - turn.working_since)
    _apply_to_session(state, record)
    files.apply(state, record.milestone)
    listing.apply(state, record, turn.worked if turn else 0)
    if state.session:
        state.updated_at = at
    if turn := state.turn:
        running = [c for c in turn.open_calls if c.running and c.check.runs_on == "worker"]
        starved = running and all(call.waiting for call in running)
        turn.working_since = None if turn.parked or starved or not state.owner else at
    sub_agents.update_outboxes(state)


def _apply_to_session(state: State, record: m.Record) -> None:
    match milestone := record.milestone:
        case m.SessionOpened():
            state.agent, state.session = milestone.agent, milestone.session
            state.metadata, state.created_at = milestone.metadata, record.at
            state.provider_session, state.tenant = milestone.provider_session, milestone.tenant
        case m.Forked():
            _inherit(state, milestone.fork_snapshot)
        case m.Imported():
            state.imported = milestone.digest
            conversation.add_imported(state, milestone.messages)
        case m.Rewound():
            _rewind(state, milestone, record.position)
        case m.DelegationBegan():
            state.delegation, state.in_batch = Delegation(milestone), milestone.in_batch
        case m.DelegationStopped():
            sub_agents.stop_delegation(state)
        case m.MessageDelivered():
            sub_agents.note_delivery(state, milestone)
        case m.Acquired():
            _acquire(state, milestone, record.position)
        case m.Released():
            state.owner = ""
        case m.SessionDeleted():
            blank = State(origin=record.position.entry, deletion=milestone)
            for each in fields(State):
                setattr(state, each.name, getattr(blank, each.name))
        case m.SessionScrubbed():
            state.deletion = None
        case m.InputAccepted():
            new = Input(record.position.turn_id, state.inputs + 1, record.at, milestone)
            conversation.enqueue(state, new)
            state.sample = milestone.sample or state.sample
            state.in_batch |= milestone.source == "batch" and state.inputs == 1
            if milestone.source in ("user", "batch"):
                state.timer_turns = 0
        case m.SecretsGiven():
            secrets.give(state, milestone)
        case m.TurnStarted():
            turns.begin(state, milestone, record.at)
        case m.TurnEnded():
            turns.end(state, milestone)
        case m.ModelDescribed():
            state.capacities[milestone.model] = milestone.capacity
        case m.FileWritten() | m.FileDeleted():
            pass  # `files.apply` does it.
        case m.BatchAdjusted(settings):
            state.batch_settings = settings
            if state.turn and state.turn.parked == "paused" and not settings.paused:
                state.turn.parked = None
        case m.Scored():
            state.score = milestone.score
        case m.ShellChanged():
            state.shell = milestone.shell
        case m.TimerSet():
            state.timers[milestone.timer] = milestone
            state.remember_request(milestone.request, milestone.timer)
        case m.TimerFired():
            _fire(state, milestone)
        case m.TimerCancelled():
            del state.timers[milestone.timer]
        case _ if isinstance(milestone, m.CallMilestone):
            calls.apply(state, milestone, record.at)
        case _:
            assert state.turn and state.turn.id == milestone.turn, "not the active turn"
            turns.apply(state, state.turn, milestone, record.at)


def _acquire(state: State, acquired: m.Acquired, position: m.Position) -> None:
    if state.owner != acquired.owner and position.entry > 1:
        state.last_entries = [*state.last_entries[-_OWNERS_KEPT:], position.entry - 1]
    if acquired.crashed and state.turn:
        state.turn.crashes += 1
    for call in state.background.values():
        call.crashes += state.owner not in ("", acquired.owner)
    state.owner = acquired.owner


def _fire(state: State, fired: m.TimerFired) -> None:
    timer = state.timers[fired.timer]
    state.timer_turns = state.timer_turns + 1 if timer.is_the_models else 0
    if fired.next_due is None:
        del state.timers[fired.timer]
    else:
        state.timers[fired.timer] = replace(timer, due=fired.next_due)


def _inherit(state: State, fork_snapshot: ForkSnapshot) -> None:
    state.forked_from, state.context = fork_snapshot.point, fork_snapshot.context
    state.notices = list(fork_snapshot.notices)
    state.unknown_writes = {
        each.effect.call_id: replace(each) for each in fork_snapshot.unknown_writes
    }
    state.files = {
        path: m.FileWritten(path, blob, size, fork_snapshot.file_kinds.get(path, "file"))
        for path, blob, size in fork_snapshot.files
    }
    state.shell = fork_snapshot.shell or ShellState()
    state.active_agent, state.last_metadata = fork_snapshot.active_agent, state.metadata
    conversation.replace_all(state, fork_snapshot.messages)


def _rewind(state: State, rewound: m.Rewound, position: m.Position) -> None:
    state.dropped.append(Dropped.by(rewound, position))
    state.requests.pop(rewound.request, None)
    state.context, state.active_agent = rewound.context, rewound.active_agent
    state.notices = list(dict.fromkeys([*rewound.notices, *state.notices]))
    state.failed, state.last_probe, state.unseen_tokens = None, Repair(), 0
    conversation.replace_all(state, rewound.messages)
    for call_id in rewound.unheard:
        state.unknown_writes[call_id].warned_after = None
