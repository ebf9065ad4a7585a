"""Probes. They need no credentials, so they tell nothing but yes or no."""

import asyncio

from fastapi import APIRouter

from rayagent.errors import RayAgentError, Unavailable
from rayagent.serve.bodies import Health
from rayagent.serve.context import AppStateDep

router = APIRouter(tags=["health"])

_STORE_TIMEOUT = 3.0


@router.get("/healthz")
async def health() -> Health:
    """Whether the server runs."""
    return Health()


@router.get("/readyz")
async def readiness(app_state: AppStateDep) -> Health:
    """Whether it can take work: its store can be written, and it is not shutting down."""
    app_state.closing.check()
    try:
        await asyncio.wait_for(app_state.write_check.run(), _STORE_TIMEOUT)
    except (RayAgentError, TimeoutError):
        raise Unavailable("The store cannot be written.", code="store_unavailable") from None
    return Health()
