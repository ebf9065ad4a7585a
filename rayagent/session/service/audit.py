"""The audit log: who decided what. It holds names and ids, and never a reason or any content."""

import json
import logging
from datetime import UTC, datetime

from rayagent.core import commands
from rayagent.core.commands import Address

logger = logging.getLogger("rayagent.audit")


def turn_on() -> None:
    """For a server's own process, where no code of the user's has set logging up."""
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())


def taken(address: Address, command: commands.Command) -> None:
    """For a command that has been stored."""
    match command:
        case commands.Decide(call, approve, by):
            log("approved" if approve else "denied", by=by, **ids_of(address), call_id=call)
        case commands.Settle(call, applied, by):
            log("settled", by=by, **ids_of(address), call_id=call, applied=applied)
        case commands.Delete():
            log("deleted", by=command.by, **ids_of(address))


def ids_of(address: Address) -> dict[str, str | None]:
    return {"tenant": address.tenant or None, "agent": address.agent, "session_id": address.session}


def log(event: str, **facts: object) -> None:
    # As JSON, so that a line break in an id cannot pass for another line of the log.
    line = {"event": event, "at": datetime.now(UTC).isoformat(timespec="milliseconds"), **facts}
    logger.info("%s", json.dumps(line), extra={"audit": line})
