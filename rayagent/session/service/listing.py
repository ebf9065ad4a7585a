"""Listing many sessions. None is woken."""

import asyncio
import logging
from collections.abc import AsyncGenerator

from rayagent.core.api import views
from rayagent.core.api.filters import Filter, IndexOrder
from rayagent.core.api.schemas import SessionStatus
from rayagent.errors import JournalError
from rayagent.fleet.fleet import Fleet
from rayagent.index import scan
from rayagent.index.database import Found, SortKey
from rayagent.session.interfaces import Hosting
from rayagent.storage.journal import Journal
from rayagent.storage.store import Store

logger = logging.getLogger(__name__)

_LARGEST_PAGE = 1024


async def pages(
    hosting: Hosting,
    wanted: Filter,
    order: IndexOrder,
    after: SortKey | None,
    size: int,
    catch_up: bool = True,
) -> AsyncGenerator[list[Found]]:
    """From the index. Each is larger than the last, for a caller who goes on reading."""
    while found := await hosting.fleet(Fleet.find, wanted, order, after, size, catch_up):
        yield found
        if len(found) < size:
            return
        after, size, catch_up = found[-1].position, min(4 * size, _LARGEST_PAGE), False


async def status_of(store: Store, found: Found) -> SessionStatus | None:
    if found.detail:
        return SessionStatus.model_validate_json(found.detail)
    return await _stored_status(store, found.position[1])


async def from_the_journals(
    store: Store, agent: str | None, tenant: str | None
) -> AsyncGenerator[SessionStatus]:
    """All of them, as they are at this moment, whoever runs them."""
    async for prefix in scan.agent_prefixes(store, agent, tenant):
        async for keys in scan.keys_under(store, prefix, ""):
            for status in await asyncio.gather(*(_stored_status(store, key) for key in keys)):
                if status:
                    yield status


async def _stored_status(store: Store, key: str) -> SessionStatus | None:
    try:
        state = (await Journal(store, key).load()).state
    except JournalError as error:
        logger.warning("A session is left out of the listing. %s", error)
        return None
    return views.session_status(state, state.address) if state.session else None
