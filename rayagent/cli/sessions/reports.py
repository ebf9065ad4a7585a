"""Stored sessions, laid out for a person."""

from textwrap import indent

from rich.table import Table
from rich.text import Text

from rayagent.cli.terminal import as_json, one_line, out
from rayagent.core.api.schemas import Message, SessionStatus, Totals
from rayagent.core.text import inert

_ROLE_STYLES = {"user": "bold green", "assistant": "bold blue", "tool": "bold cyan"}


def print_table(statuses: list[SessionStatus]) -> None:
    tenants = ["TENANT"] if any(each.tenant for each in statuses) else []
    headings = "SESSION", "AGENT", *tenants, "STATUS", "TOKENS", "UPDATED", "TITLE"
    table = Table(*headings, box=None, pad_edge=False)
    table.columns[0].overflow = "fold"  # An id is of no use unless it is whole.
    for status in statuses:
        table.add_row(
            _id(status),
            one_line(status.agent),
            *(Text(one_line(status.tenant or "")) for _ in tenants),
            _condition(status),
            f"{status.usage.total_tokens:,}",
            f"{status.updated_at.astimezone():%Y-%m-%d %H:%M}" if status.updated_at else "",
            Text(one_line(status.title or "", 30)),
        )
    out.print(table, soft_wrap=False)


def print_totals(totals: list[Totals]) -> None:
    headings = "HOUR", "AGENT", "TENANT", "TURNS", "FAILURES", "TOKENS", "COST", "WAITING"
    table = Table(*headings, box=None, pad_edge=False)
    for each in totals:
        failures = ", ".join(f"{count} {code}" for code, count in each.failures.items())
        table.add_row(
            f"{each.hour.astimezone():%Y-%m-%d %H:%M}",
            Text(one_line(each.agent)),
            Text(one_line(each.tenant or "")),
            f"{each.turns:,}",
            Text(one_line(failures)),
            f"{each.input_tokens + each.output_tokens:,}",
            "unknown" if each.cost is None else f"${each.cost:,.2f}",
            f"{each.waiting_approvals:,}",
        )
    out.print(table, soft_wrap=False)


def print_session(status: SessionStatus, messages: list[Message]) -> None:
    tokens = f"{status.usage.total_tokens:,} tokens"
    tokens += "" if status.usage.cost is None else f", ${status.usage.cost:,.4f}"
    out.print(Text(f"{_id(status)} of {status.agent}: {_condition(status)}, {tokens}", "bold"))
    for message in messages:
        speaker = f"{message.tool} ({message.outcome})" if message.tool else message.role
        time = f"  {message.at.astimezone():%Y-%m-%d %H:%M:%S}"
        out.print(
            Text.assemble("\n", (one_line(speaker), _ROLE_STYLES[message.role]), (time, "dim"))
        )
        # Indented, so that no message can pass for the heading of another.
        if message.content:
            out.print(Text(indent(inert(message.content), "  ")))
        for image in message.images:
            out.print(Text(inert(f"  [{image.url or image.media_type}]"), "dim"))
        for document in message.documents:
            out.print(Text(inert(f"  [{document.name}]"), "dim"))
        for call in message.calls:
            out.print(Text(f"  → {one_line(call.tool)} {as_json(call.arguments)}", "cyan"))
    out.print()


def _id(status: SessionStatus) -> str:
    return status.id if status.id.isprintable() else as_json(status.id)


def _condition(status: SessionStatus) -> str:
    counts = {"queued": len(status.queue), "unknown": len(status.unknown_effects)}
    error = status.last_turn and status.last_turn.error
    failure = [f"failed ({one_line(error.code)})"] if error and status.status == "idle" else []
    return ", ".join([status.status, *failure, *(f"{n} {what}" for what, n in counts.items() if n)])
