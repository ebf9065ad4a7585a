"""What the writer of the committed store and its tests share."""

from decimal import Decimal
from pathlib import Path
from typing import get_args

from rayagent import Agent, Image, OutcomeUnknown, Prices, ToolContext, shell_tool, tool
from rayagent.core.claims import ClaimRecord
from rayagent.core.milestones import Milestone
from tests.release.describing import class_name, classes_within, stored_text
from tests.serve.support import serving_agents

STORE = Path(__file__).with_name("store")
REPAIRS_STORE = STORE.with_name("repairs-store")
FORMAT_2_STORE = STORE.with_name("format-2-store")
OPEN_AGENT_STORE = STORE.with_name("open-agent-store")
FLEET_STORE = STORE.with_name("fleet-store")
RETRIES_STORE = STORE.with_name("retries-store")
CONTENTS = STORE.with_name("store-contents.json")
MILESTONES = STORE.with_name("store-milestones.txt")


# The stored approval holds for these parameters alone, so they cannot change.
@tool(approval=True)
def refund(order: int, cents: int) -> str:
    """Refund an order."""
    return f"Refunded {cents} cents for order {order}."


@tool(approval=True, failures="raised")
def transfer(amount: Decimal, tags: set[str]) -> str:
    return f"Error-free transfer of {amount}."


@tool(once_per=["order"], approval=True)
def close(ctx: ToolContext, order: int) -> list:
    if order == 8:
        raise OutcomeUnknown("No reply.")
    return [f"Closed order {order} with {list(ctx.secrets)}.", Image(b"\x89PNG")]


async def attempt_a_response(store, scripted, attempt):
    headers = {"x-stainless-retry-count": str(attempt), "content-type": "application/json"}
    async with serving_agents(store, scripted, [Agent("shop", model=scripted.model())]) as api:
        body = b'{"model": "shop", "input": "Pay."}'
        return (await api.http.post("/v1/responses", content=body, headers=headers)).json()


def milestones_text():
    kinds = sorted(get_args(Milestone), key=class_name)
    inner = [kind for kind in classes_within([*kinds, ClaimRecord]) if kind not in kinds]
    parts = ["# Milestones", *map(stored_text, kinds), "# Inside them", *map(stored_text, inner)]
    return "\n\n".join(parts) + "\n"


async def contents(runtime):
    """All that a caller can read of each session, as JSON."""
    found = {}
    async for listed in runtime.sessions():
        session = runtime.session(listed.agent, listed.id)
        found[f"{listed.agent}/{listed.id}"] = {
            "status": (await session.status()).model_dump(mode="json"),
            "messages": [each.model_dump(mode="json") for each in await session.messages()],
            "events": [each.model_dump(mode="json") async for each in session.events(follow=False)],
            "files": [
                {"path": each.path, "text": (await session.file(each.path)).decode()}
                for each in await session.files()
            ],
        }
    return found


def triage(scripted):
    model = scripted.model(prices=Prices(input=3, output=15))
    billing = Agent("billing", model=model, instructions=lambda _: "Bill.", tools=[refund])
    return Agent(
        "triage",
        model=model,
        fallback_models=["spare"],
        handoffs=[billing],
        before_turn=lambda _, text: text != "Bad.",
    )


SHELL_STORE = OPEN_AGENT_STORE.with_name("shell-store")
ROLLOUTS_STORE = SHELL_STORE.with_name("rollouts-store")


def coder(scripted):
    reviewer = Agent("reviewer", model=scripted.model())
    return Agent(
        "coder", model=scripted.model(), tools=[shell_tool(), reviewer.as_tool(files=True)]
    )
