"""Other people's protocols, as projections of a turn's events. They keep no state of their own.

1. `intake` stores what is new in a request: messages, and answers to waiting calls.
2. That gives a `Segment`, the stretch of a turn that one response covers.
3. `translator` turns the segment's events into `stream_parts`, which are the same for all.
4. Each protocol's `Dialect` encodes those parts as its own chunks.
"""

from fastapi import APIRouter

from rayagent.serve.protocols import ag_ui, ai_sdk
from rayagent.serve.protocols.openai import chat, models, responses

ROUTERS = (ag_ui.router, ai_sdk.router, chat.router, models.router, responses.router)

# Each has a specification of its own, which a copy in ours would only lag behind.
router = APIRouter(include_in_schema=False)
for _each in ROUTERS:
    router.include_router(_each)
