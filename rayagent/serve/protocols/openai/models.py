"""The agents that a caller may address, listed as models."""

from typing import Any

from fastapi import APIRouter, Request

from rayagent.errors import NotFound
from rayagent.serve.context import Name, TheFront

router = APIRouter(prefix="/v1/models")


@router.get("")
async def list_models(request: Request, front: TheFront) -> dict[str, Any]:
    names = await front.visible(request, front.service.roster.public)
    return {"object": "list", "data": list(map(_model, names))}


@router.get("/{agent}")
async def get_model(request: Request, front: TheFront, agent: Name) -> dict[str, Any]:
    await front.permit(request, agent, None)
    if agent not in front.service.roster.public:
        raise NotFound(f"{agent!r} is only a sub-agent here. GET /v1/models lists the others.")
    return _model(agent)


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "rayagent"}
