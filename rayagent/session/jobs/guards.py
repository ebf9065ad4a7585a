"""Jobs that ask the application's own functions about a turn."""

from dataclasses import replace

from rayagent.core.replies import Reply
from rayagent.core.rules import guards
from rayagent.errors import ModelRetry
from rayagent.session.jobs import tool_contexts
from rayagent.session.jobs.context import JobContext
from rayagent.tools import hooks


async def check_input(session: JobContext, input_id: str) -> None:
    given = session.state.open_input(input_id)
    assert given
    context, objection = await tool_contexts.for_input(session, given), ""
    try:
        for guard in session.resolved.hooks("before_turn"):
            objection = objection or await hooks.objection_to_input(
                guard, context, given.accepted.text
            )
    except hooks.HookFailed as failure:
        # Secrets can be given again only to the active turn, and not to a steer.
        if isinstance(failure, hooks.SecretsLost) and given is session.rule_context.turn.input:
            session.record(guards.wait_for_secrets(session.rule_context, "before_turn"))
            return
        objection = hooks.NOT_CHECKED
    session.record([guards.after_check(session.rule_context, given, objection)])


async def instruct(session: JobContext) -> None:
    resolved, context = session.resolved, await tool_contexts.for_call(session, "")
    assert callable(resolved.agent.instructions)
    try:
        text = await hooks.instructions(resolved.with_deps(resolved.agent.instructions), context)
    except hooks.SecretsLost:
        session.record(guards.wait_for_secrets(session.rule_context, "instructions"))
    except hooks.HookFailed as failure:
        session.record([guards.no_instructions(session.rule_context, str(failure))])
    else:
        session.record([guards.instructed(session.rule_context, text)])


async def passed(session: JobContext, reply: Reply) -> Reply | None:
    """The reply as `after_reply` leaves it. None if it was withheld, which has been recorded."""
    context, text = await tool_contexts.for_call(session, ""), reply.text
    try:
        for guard in session.resolved.hooks("after_reply"):
            text = await hooks.passed_reply(guard, context, text)
    except ModelRetry as retry:
        session.record(guards.send_back(session.rule_context, reply, retry.message))
    except hooks.SecretsLost:
        session.record(guards.wait_for_secrets(session.rule_context, "after_reply", reply))
    except hooks.HookFailed as failure:
        session.record(guards.withhold(session.rule_context, reply, str(failure)))
    else:
        # Reasoning and citations may well repeat what the guard has taken out.
        return reply if text == reply.text else replace(reply, text=text, native=None, reasoning="")
    return None
