"""What an operator sees of many sessions at once."""

from datetime import datetime

from rayagent.core.api.schemas import ApiSchema, Sums


class Period(Sums):
    start: datetime


class AgentSums(Sums):
    agent: str


class TenantSums(Sums):
    tenant: str | None


class Activity(ApiSchema):
    """The same turns, added up in four ways."""

    total: Sums
    periods: list[Period]
    """Oldest first. Those in which nothing happened are left out."""
    agents: list[AgentSums]
    tenants: list[TenantSums]
    """The 50 with the most turns."""


class PoolUse(ApiSchema):
    """A runtime with no Ray has no actors, and no limit."""

    awake_sessions: int
    max_sessions: int | None = None
    queued_sessions: int = 0
    """Those that wait for a place."""
    actors: int | None = None
    max_actors: int | None = None


class QuotaUse(ApiSchema):
    tenant: str | None
    quota: str
    """The name of a field of `Quotas`."""
    used: float
    limit: float


class Progress(ApiSchema):
    """Of the samples that have begun. The server does not know how many more there will be."""

    samples: int
    completed: int
    failed: int
    cancelled: int
    scored: int
    mean_score: float | None


class BatchProgress(Progress):
    agent: str
    tenant: str | None
    name: str
    rows: int
    updated_at: datetime


class RowProgress(Progress):
    id: str
    title: str | None
    session: str
    """That of one of its samples."""


class ScoreRange(ApiSchema):
    low: float
    high: float
    samples: int


class BatchReport(ApiSchema):
    batch: BatchProgress
    scores: list[ScoreRange]
    rows: list[RowProgress]
