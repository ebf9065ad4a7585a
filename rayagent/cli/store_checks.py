"""What `doctor` checks of a store that works: its bucket's rules, and what it holds."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence

from rayagent.agent import Agent, reachable_from, tools_of_team
from rayagent.cluster.diagnosis import Finding
from rayagent.core.api.filters import Filter
from rayagent.errors import RayAgentError
from rayagent.fleet.fleet import Fleet
from rayagent.fleet.upkeep import MOST_STRANDED
from rayagent.session.in_process import store_only
from rayagent.session.interfaces import Hosting
from rayagent.session.service import listing
from rayagent.storage import lifecycle
from rayagent.storage.obstore_bucket import ObstoreBucket
from rayagent.storage.s3 import S3Store
from rayagent.storage.store import Store


async def check_bucket(store: Store) -> AsyncIterator[Finding]:
    if isinstance(store, ObstoreBucket):
        if store.connection is None:
            message = "Its lifecycle rules are not checked. See that none expires current objects."
            yield Finding("warning", "bucket", message)
            return
        store = S3Store(store.bucket, store.prefix, store.connection)  # obstore reads no rules.
    if not isinstance(store, S3Store):
        return
    try:
        is_versioned, rules = await store.lifecycle()
    except RayAgentError:
        message = (
            "Its versioning and lifecycle rules cannot be read. To have them checked, allow "
            "s3:GetBucketVersioning and s3:GetLifecycleConfiguration."
        )
        yield Finding("warning", "bucket", message)
        return
    for verdict, message in lifecycle.judge(store.prefix, is_versioned, rules):
        yield Finding(verdict, "bucket", message)


async def check_stranded(store: Store, agents: Sequence[Agent]) -> AsyncIterator[Finding]:
    """What would be left unfinished if only these agents were served."""
    team = {each.name: each for each in reachable_from(agents)}
    hosting = store_only(store)
    try:
        others = await hosting.fleet(Fleet.unfinished, list(team))
        lacking = await _calls_without_a_tool(store, hosting, team)
    finally:
        await hosting.close()
    at_least = "At least " * (len(others) == MOST_STRANDED)
    for agent, count in Counter(each.address.agent for each in others).items():
        message = (
            f"{at_least}{count:,} session(s) of {agent!r} have unfinished turns, timers or unknown "
            "effects, and this target has no such agent. Keep serving it under that name, or find "
            "them with `rayagent sessions list --agent`, and settle or delete them."
        )
        yield Finding("warning", "sessions", message)
    for (agent, tool), count in lacking.items():
        message = (
            f"{count:,} call(s) of {agent!r} wait for an answer, and it no longer has their tool "
            f"{tool!r}. They will not run. Have them answered before you deploy."
        )
        yield Finding("warning", "sessions", message)
    if not (others or lacking):
        yield Finding("ok", "sessions", "This target would strand no session.")


async def _calls_without_a_tool(
    store: Store, hosting: Hosting, team: dict[str, Agent]
) -> Counter[tuple[str, str]]:
    tools = {name: {tool.name for tool in tools_of_team(agent)} for name, agent in team.items()}
    lacking = Counter[tuple[str, str]]()
    async for page in listing.pages(hosting, Filter(status="waiting"), "id", None, 256):
        for found in (each for each in page if each.address.agent in team):
            status = await listing.status_of(store, found)
            calls = [each for each in status.pending if not each.via] if status else []
            agent = found.address.agent
            lacking.update((agent, each.tool) for each in calls if each.tool not in tools[agent])
    return lacking
