"""The agents that a caller may address, listed as models."""

from typing import Any

from fastapi import APIRouter, Request

from rayagent.errors import NotFound
from rayagent.serve.context import AppStateDep, Name, Route

router = APIRouter(prefix="/v1/models", route_class=Route)


@router.get("")
async def list_models(request: Request, app_state: AppStateDep) -> dict[str, Any]:
    names = await app_state.visible(request, app_state.service.registry.public)
    return {"object": "list", "data": list(map(_model, names))}


@router.get("/{agent}")
async def get_model(request: Request, app_state: AppStateDep, agent: Name) -> dict[str, Any]:
    await app_state.permit(request, agent)
    if agent not in app_state.service.registry.public:
        raise NotFound(f"{agent!r} is only a sub-agent here. GET /v1/models lists the others.")
    return _model(agent)


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "rayagent"}
