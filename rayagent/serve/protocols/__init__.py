"""Other people's protocols, as projections of a turn's events. They keep no state of their own.

A request becomes messages and answers (`intake`), which start a `Leg` of a turn. `narration`
retells that leg as a few plain beats, and each protocol only chooses the words for them.
"""

from fastapi import APIRouter

from rayagent.serve.protocols import ag_ui, ai_sdk
from rayagent.serve.protocols.openai import chat, models, responses

# Each has a specification of its own, which a copy in ours would only lag behind.
router = APIRouter(include_in_schema=False)
for _protocol in (ag_ui, ai_sdk, chat, models, responses):
    router.include_router(_protocol.router)

__all__ = ["router"]
