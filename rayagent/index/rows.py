"""What the index has of one session."""

import re
from typing import NamedTuple

from rayagent.core.api import views
from rayagent.core.api.filters import label_of_effect, labels_of
from rayagent.core.commands import Address
from rayagent.core.rules.requests import is_known
from rayagent.core.state import State, Tally
from rayagent.storage.layout import session_prefix

_MAX_DETAIL = 8 << 10

# Ids that rayagent makes end in a digest. No milestone says the same of what release 0.1.0 stored.
_BRANCH = re.compile(r".*response-[0-9a-f]{20}", re.DOTALL)
_COMPLETION = re.compile(r".*chat-[0-9a-f]{20}", re.DOTALL)


class Row(NamedTuple):
    """Its fields are stored under these names. A session that does not exist has only three."""

    key: str
    """The session's prefix in the store."""
    entry: int
    """The last of the journal's entries that it takes into account."""
    origin: int = 0
    """Rows from before this entry are of a session that has been deleted."""
    agent: str = ""
    session: str = ""
    tenant: str = ""
    status: str = ""
    outcome: str = ""
    updated_at: float = 0
    waiting_since: float | None = None
    """Of its oldest pending call or unknown effect."""
    batch: str = ""
    text: str = ""
    """What a search looks in."""
    is_sub_agent: bool = False
    is_completion: bool = False
    """Whether it was made for one request to Chat Completions."""
    branch_of: str = ""
    """The key of its source, if it is a fork that `previous_response_id` made."""
    may_expire: bool = False
    size: int = 0
    row: str = ""
    """Its id in its batch. The samples of a row have the same."""
    score: float | None = None
    detail: str = ""
    """Its `SessionStatus` as JSON. Empty if that is large, and has to be read from the journal."""
    labels: tuple[str, ...] = ()
    hours: tuple[tuple[int, Tally], ...] = ()
    approvals: tuple[float, ...] = ()
    """When each of those that wait was asked for."""

    def with_journal_of(self, size: int) -> "Row":
        return self._replace(size=self.size + size) if self.session else self


COLUMNS = Row._fields[: Row._fields.index("detail")]
"""The fields that can be searched by."""


def row_of(state: State, key: str, entry: int) -> Row:
    if not state.session:
        return Row(key, entry, state.origin)
    status = views.session_status(state, state.address)
    asked = [(each, each.asked_at.timestamp()) for each in status.pending if each.asked_at]
    waits = [at for _, at in asked] + [each.at.timestamp() for each in status.unknown_effects]
    detail, is_sub_agent = status.model_dump_json(exclude_defaults=True), bool(state.delegation)
    source = state.forked_from if _BRANCH.fullmatch(state.session) else None
    return Row(
        key,
        entry,
        state.origin,
        state.agent,
        state.session,
        state.tenant,
        status.status,
        outcome=state.last_turn.status if state.last_turn else "",
        updated_at=state.updated_at or 0,
        waiting_since=min(waits, default=None),
        batch=views.batch_of(state),
        text=f"{state.session}\n{state.title}".casefold(),
        is_sub_agent=is_sub_agent,
        is_completion=bool(_COMPLETION.fullmatch(state.session)) and is_known(state, "completion"),
        branch_of=session_prefix(Address(source.agent, source.id, state.tenant)) if source else "",
        may_expire=state.may_expire,
        size=sum(each.size for each in state.files.values()),
        row=status.row.id if status.row else "",
        score=status.row.score if status.row else None,
        detail=detail if len(detail) <= _MAX_DETAIL else "",
        labels=_labels(state),
        hours=tuple(state.hours.items()),
        # A sub-agent's are counted with its parent, which shows them too.
        approvals=tuple(at for each, at in asked if each.kind == "approval" and not is_sub_agent),
    )


def _labels(state: State) -> tuple[str, ...]:
    # Settled writes too, since a verdict in one fork must be found from another.
    writes = () if state.delegation else state.unknown_writes.values()
    effects = (label_of_effect(e.effect.idempotency_key) for e in writes if not e.only_unseen)
    labels = [*labels_of(state.metadata), *labels_of(state.first_metadata), *effects]
    return tuple(dict.fromkeys(labels))
