"""The FastAPI application over a `Service`. It knows nothing of Ray."""

from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter
from starlette.exceptions import HTTPException

from rayagent.core.api.events import AnyEvent
from rayagent.errors import RayAgentError
from rayagent.serve import console, failures, protocols
from rayagent.serve.access import Access, configured_key
from rayagent.serve.closing import Closing
from rayagent.serve.context import AppState
from rayagent.serve.middleware import Gate
from rayagent.serve.routes import (
    calls,
    files,
    health,
    inbox,
    listings,
    overview,
    rights,
    sessions,
    timers,
    turns,
)
from rayagent.serve.sse import StreamInterrupted
from rayagent.session.service.commands import Service
from rayagent.storage.opening import WriteCheck

_ROUTERS = (
    turns.router,
    sessions.router,
    calls.router,
    timers.router,
    files.router,
    listings.router,
    inbox.router,
    overview.router,
    rights.router,
    health.router,
    protocols.router,
    console.router,
)


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds what FastAPI cannot see: the events inside streams, and the gate's key."""
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        event = TypeAdapter[Any](AnyEvent | StreamInterrupted).json_schema(
            mode="serialization", ref_template="#/components/schemas/{model}"
        )
        components = document["components"]
        components["schemas"] = event.pop("$defs") | {"Event": event} | components["schemas"]
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}, {}]
        return document


def create_api(service: Service, access: Access, closing: Closing) -> FastAPI:
    api = _Api(
        title="rayagent",
        version=version("rayagent"),
        redirect_slashes=False,
        # Both pages would run scripts from another site in this origin.
        docs_url=None,
        redoc_url=None,
    )
    api.state.app_state = AppState(service, access, closing, WriteCheck(lambda: service.store))
    api.add_middleware(Gate, access=access, key=configured_key())
    for kind in (RayAgentError, RequestValidationError, HTTPException, Exception):
        api.add_exception_handler(kind, failures.handle)
    api.router.routes += _all_routes().routes
    return api


@cache
def _all_routes() -> APIRouter:
    """Including a route builds its validators again, so every application shares these."""
    root = APIRouter(
        responses={
            "4XX": {"model": failures.ErrorBody, "description": "The request is refused."},
            "5XX": {"model": failures.ErrorBody, "description": "With Retry-After, try again."},
        },
        generate_unique_id_function=lambda route: route.name,
    )
    for router in _ROUTERS:
        root.include_router(router)
    return root
