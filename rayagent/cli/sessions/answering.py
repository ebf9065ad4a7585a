"""The commands that answer a waiting call."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rayagent.cli import options
from rayagent.cli.terminal import note

if TYPE_CHECKING:
    from rayagent.core.commands import Address
    from rayagent.handles import Session

Answer = Callable[["Session"], Coroutine[Any, Any, None]]

CallId = Annotated[str, typer.Argument(metavar="CALL", help="As `sessions show` gives it.")]
Reason = Annotated[str | None, typer.Option("--reason", help="Recorded with the answer.")]
Run = Annotated[
    str | None,
    typer.Option(
        "--run",
        envvar="RAYAGENT_RUN",
        metavar="TARGET",
        is_eager=True,
        help="Carry the turn on here, with this agent, and stream it.",
    ),
]


def approve(
    session_id: options.StoredSession,
    call_id: CallId,
    reason: Reason = None,
    by: options.By = None,
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    store: options.Store = options.DEFAULT_STORE,
    url: options.Url = None,
    run: Run = None,
    model: options.ModelName = None,
    local: options.Local = False,
) -> None:
    """Let a waiting call run."""
    _Delivery(session_id, agent, tenant, store, url, run, model, local).deliver(
        lambda session: session.approve(call_id, by=by, reason=reason)
    )


def deny(
    session_id: options.StoredSession,
    call_id: CallId,
    reason: Reason = None,
    by: options.By = None,
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    store: options.Store = options.DEFAULT_STORE,
    url: options.Url = None,
    run: Run = None,
    model: options.ModelName = None,
    local: options.Local = False,
) -> None:
    """Refuse a waiting call. The model is given the reason."""
    _Delivery(session_id, agent, tenant, store, url, run, model, local).deliver(
        lambda session: session.deny(call_id, by=by, reason=reason)
    )


def respond(
    session_id: options.StoredSession,
    call_id: CallId,
    result: Annotated[str, typer.Argument(metavar="RESULT", help="Text, or - for standard input.")],
    by: options.By = None,
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    store: options.Store = options.DEFAULT_STORE,
    url: options.Url = None,
    run: Run = None,
    model: options.ModelName = None,
    local: options.Local = False,
) -> None:
    """Give a client-side tool its result."""
    text = options.text_or_stdin(result)
    _Delivery(session_id, agent, tenant, store, url, run, model, local).deliver(
        lambda session: session.respond(call_id, text, by=by)
    )


def settle(
    session_id: options.StoredSession,
    call_id: CallId,
    applied: Annotated[
        bool, typer.Option("--applied/--not-applied", help="What the outside system shows.")
    ],
    reason: Reason = None,
    by: options.By = None,
    agent: options.AgentName = None,
    tenant: options.Tenant = None,
    store: options.Store = options.DEFAULT_STORE,
    url: options.Url = None,
    run: Run = None,
    model: options.ModelName = None,
    local: options.Local = False,
) -> None:
    """Say whether a write with an unknown outcome took effect."""
    _Delivery(session_id, agent, tenant, store, url, run, model, local).deliver(
        lambda session: session.settle(call_id, applied, by=by, reason=reason)
    )


@dataclass(frozen=True)
class _Delivery:
    """Where an answer goes, and who carries the turn on."""

    session_id: str
    agent: str | None
    tenant: str | None
    store: str
    url: str | None
    target: str | None
    model: str | None
    local: bool

    def deliver(self, answer: Answer) -> None:
        from rayagent.cli.sessions.backends import sessions_at

        stored = sessions_at(self.store, self.url, self.tenant)
        address = stored.find(self.session_id, self.agent)
        if self.target and not self.url:
            raise typer.Exit(self._carry_on(self.target, address, answer))
        stored.ask(address, answer)
        note("Recorded.")
        if (
            not self.url
            and stored.ask(address, lambda session: session.status()).status == "running"
        ):
            note(
                f"A runtime that serves {address.agent} resumes the turn within seconds. "
                "If there is none, repeat this command with --run TARGET."
            )

    def _carry_on(self, target: str, address: "Address", answer: Answer) -> int:
        from rayagent.cli import endings
        from rayagent.cli.conversation import Conversation
        from rayagent.cli.runtime_thread import running
        from rayagent.cli.target import load_agent, with_model
        from rayagent.runtime import Runtime

        agent = with_model(load_agent(target, address.agent), self.model)
        with running(agent, self.store, self.local) as thread:
            assert isinstance(thread.runtime, Runtime)
            session = thread.runtime.session(agent, address.session, tenant=self.tenant)
            # Read before the answer, after which the turn may end at any moment.
            before = thread.wait(session.status())
            thread.wait(answer(session))
            note("Recorded.")
            exit_status = 0
            for turn in Conversation(thread, session).catch_up(before):
                endings.report(turn)
                exit_status = endings.EXIT_STATUS[turn.status]
            flags = options.flags(
                agent=self.agent,
                tenant=self.tenant,
                run=target,
                store=self.store,
                model=self.model,
                local=self.local,
            )
            endings.explain_questions(thread.wait(session.status()), flags)
        return exit_status
