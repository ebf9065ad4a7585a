"""Jobs that talk to a model. The rules say what to ask, and what the answer means."""

import asyncio
from dataclasses import replace
from functools import partial

from rayagent.core.fair_queue import Lane
from rayagent.core.messages import AssistantMessage
from rayagent.core.milestones import ModelReplied
from rayagent.core.replies import Capacity, Delta, Failure, Prompt, Reply
from rayagent.core.rules import attempts, compaction, prompts, rollouts
from rayagent.core.rules.endings import fail
from rayagent.execution import catalog
from rayagent.execution.work import Emit, ModelWork, Signal
from rayagent.models.model import Model, credentials_of, for_tools, served_as, with_credentials
from rayagent.session.jobs import guards, steps
from rayagent.session.jobs.context import JobContext
from rayagent.tools import structured_output


async def look_up(session: JobContext, identity: str) -> None:
    resolved = session.resolved
    model = resolved.model if resolved.model.identity == identity else resolved.summary_model
    keyed = await _with_key(session, model)
    if isinstance(keyed, Failure):
        session.record(
            [fail(session.rule_context.turn, keyed.code, keyed.message, model=model.name)]
        )
    else:
        known = session.executor.catalog
        capacity = await session.executor.calls.capacity(keyed)
        if len(known) >= catalog.KEPT:
            del known[next(iter(known))]
        known[identity] = capacity
        if known[identity] == Capacity():  # The look-up may have failed.
            loop = asyncio.get_running_loop()
            loop.call_later(catalog.ASK_AGAIN_AFTER, known.pop, identity, None)
        session.record([])


async def ask(session: JobContext) -> None:
    turn, resolved = session.rule_context.turn, session.resolved
    assert turn.attempt
    if cut := turn.attempt.cut:
        prompt = compaction.summary_prompt(session.rule_context, cut)
        model = replace(resolved.summary_model, server_tools=(), record_tokens=False)
        reply = await _call(session, model, prompt, lambda _: None)
        session.record([compaction.conclude(session.rule_context, cut, reply)])
    else:
        await _reply(session)


async def _reply(session: JobContext) -> None:
    def relay(signal: Signal) -> None:
        # The call may linger for a moment after its attempt was given up.
        if isinstance(signal, Delta) and turn.attempt is attempt and session.state.turn is turn:
            if signal.kind == "text":
                session.streamed.append(signal.text)
            session.show(signal, turn.id)

    turn = session.rule_context.turn
    attempt = turn.attempt
    prompt = await _with_images(session, prompts.next_prompt(session.rule_context))
    model = for_tools(session.resolved.model) if prompt.tools else session.resolved.model
    if sample := turn.input.accepted.sample:
        model = replace(model, **sample.sampling)
    is_guarded = bool(session.resolved.hooks("after_reply"))
    emit: Emit = (lambda _: None) if turn.step.trials.is_probe or is_guarded else relay
    reply = await _call(session, model, prompt, emit)
    if probed := attempts.end_probe(session.rule_context, reply):
        session.record([probed])
        return
    if failure := attempts.failure_of(session.rule_context, reply):
        # What was shown is what is kept, also when the worker died with its copy.
        shown = replace(reply, text="".join(session.streamed))
        session.record(attempts.recover(session.rule_context, shown, failure))
        return
    if is_guarded and reply.text.strip():
        if (passed := await guards.passed(session, reply)) is None:
            return
        reply = passed
    calls = tuple(replace(call, id=f"call_{session.rule_context.token()}") for call in reply.calls)
    checks = tuple([await steps.check(session, call) for call in calls])
    # The author includes the protocol, since reasoning can go back only in the one it came in.
    reply = replace(reply, calls=calls)
    replied = attempts.accept(session.rule_context, reply, checks, author=model.identity)
    kept = rollouts.for_training(session.rule_context, prompt, reply, model.version)
    replied = replace(replied, for_training=kept) if kept else replied
    if is_guarded and reply.text:
        session.show(Delta("text", reply.text), turn.id)
    session.record([_typed(session, reply, replied)])


async def _call(session: JobContext, model: Model, prompt: Prompt, emit: Emit) -> Reply:
    keyed = await _with_key(session, model)
    if isinstance(keyed, Failure):
        return Reply(failure=keyed)
    lane = Lane(session.state.in_batch, session.address.tenant)
    ask = partial(session.executor.calls.ask, ModelWork(keyed, prompt), emit, lane)
    has_a_fallback = session.resolved.policy.next_model
    longest_wait = attempts.LONGEST_WAIT_WITH_A_FALLBACK + 1 if has_a_fallback else None
    # A turn's own key has a rate limit of its own.
    limited_as = f"{served_as(model)} {session.resolved.key_id}"
    reply = await session.executor.pacing.call(limited_as, lane, longest_wait, ask)
    cost = session.executor.registry.cost_of(model, reply.usage)
    return replace(reply, usage=reply.usage.spent_on(model.name, cost))


async def _with_key(session: JobContext, model: Model) -> Model | Failure:
    resolved = session.resolved
    if resolved.problem:
        return Failure("fatal", resolved.problem.code, resolved.problem.message)
    if not resolved.key_id or model.api_key != resolved.key_id:
        return model
    accepted = session.turn_settings
    if shared := await session.executor.keys.get(session.address, resolved.key_id):
        keyed = session.executor.registry.resolve(session.address.agent, accepted, shared).model
        return with_credentials(model, credentials_of(keyed))
    message = (
        f"The key that came with this turn's model, {model.name}, went with the runtime that "
        "held it, since keys are never stored. Send the input again."
    )
    return Failure("fatal", "missing_key", message)


async def _with_images(session: JobContext, prompt: Prompt) -> Prompt:
    pictured = (each for each in prompt.messages if not isinstance(each, AssistantMessage))
    names = [image.blob for message in pictured for image in message.images if image.blob]
    for name in names:
        if name not in session.images:
            session.images[name] = await session.blob(name) or b""
    if lost := {name for name in names if not session.images[name]}:
        prompt = prompts.without_images(prompt, lost)
    return replace(prompt, blobs={name: session.images[name] for name in names})


def _typed(session: JobContext, reply: Reply, replied: ModelReplied) -> ModelReplied:
    output_type = session.resolved.output_type
    if output_type is None or reply.calls or reply.finish in ("pause", "refusal"):
        return replied
    output, flaw = structured_output.check(
        output_type, attempts.whole_answer(session.rule_context, reply)
    )
    return replace(replied, output=output, flaw=flaw)
