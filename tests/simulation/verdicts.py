"""How a run fails."""

PROMISES = {
    1: "Acknowledged is durable",
    2: "A write never runs twice",
    3: "One history",
    4: "A session never bricks",
    5: "Work finishes unattended",
    6: "Idle is free",
    7: "Cost follows the new work",
    "workspace": "A file changes once, and as its writer was told",
    "agents": "A sub-agent lives and ends with its call",
    "timers": "A timer fires once",
    "slow": "A slow call's result arrives once",
    "forks": "Forking and regenerating run no effect",
    "typed": "An answer fits its type",
    "batch": "A batch does each row once",
    "refusals": "A refused item is left out for good, and no other",
    "text calls": "A repeated step does not run again",
    "claims": "A tool with once_per runs once for its arguments",
    "secrets": "A secret reaches its turn's tools, and nothing else",
    "tenants": "A tenant has its own sessions and claims",
    "guards": "What a guard has not passed is neither used, shown nor stored",
    "instructions": "Instructions are computed once a turn, and stored once",
    "lifespan": "A tool gets the one pool of its process",
    "handoffs": "The agent that took over answers, and a loop is bounded",
    "fallbacks": "A failing model is given up for the next",
    "cost": "A turn's cost is that of its calls",
    "files": "What a tool writes is stored with its result",
    "shell": "A command takes effect once or not at all, and no file loses its content",
    "history": "The model sees what was imported, and nothing that was edited away",
    "places": "No actor is overfull, and an answer or a stop needs no place",
    "kills": "No healthy actor is killed",
    "leaks": "No actor is left behind",
    "drains": "A node that is drained is left",
    "results": "A write's result is lost only with its supervisor",
    "keys": "A turn's credentials last only as long as the turn",
    "index": "The index converges on the journals",
    "webhook": "The webhook is told at least once",
    None: "Nothing raises",
}


class Broken(AssertionError):
    def __init__(self, promise, what):
        super().__init__(f"{PROMISES[promise]}: {what}")
        self.promise = promise


def require(promise, holds, complaint, *evidence):
    if not holds:
        raise Broken(promise, f"{complaint}: {', '.join(map(str, evidence))}")
