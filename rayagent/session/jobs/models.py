"""Jobs that talk to a model. The rules say what to ask, and what the answer means."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from rayagent.core.messages import AssistantMessage
from rayagent.core.milestones import ModelReplied
from rayagent.core.replies import Capacity, Delta, Failure, Prompt, Reply
from rayagent.core.rules import attempts, compaction, prompts
from rayagent.core.rules.endings import fail
from rayagent.models.model import Model
from rayagent.session import catalog
from rayagent.session.jobs import steps
from rayagent.session.work import Emit, ModelWork, Signal
from rayagent.tools import answers

if TYPE_CHECKING:
    from rayagent.session.driver import Driver


async def look_up(driver: "Driver", identity: str) -> None:
    resolved = driver.resolved
    model = resolved.model if resolved.model.identity == identity else resolved.summary_model
    keyed = await _with_key(driver, model)
    if isinstance(keyed, Failure):
        driver.record([fail(driver.rule_context.turn, keyed.code, keyed.message, model=model.name)])
    else:
        known = driver.crew.catalog
        known[identity] = await driver.crew.calls.capacity(keyed)
        if known[identity] == Capacity():  # The look-up may have failed.
            loop = asyncio.get_running_loop()
            loop.call_later(catalog.ASK_AGAIN_AFTER, known.pop, identity, None)
        driver.record([])


async def ask(driver: "Driver") -> None:
    turn, resolved = driver.rule_context.turn, driver.resolved
    assert turn.attempt
    # A first attempt changes nothing outside, so it need not wait for its commit. A retry must
    # be counted first, and a provider's own tools can have effects.
    if turn.step.retry or turn.crashes or resolved.model.server_tools:
        await driver.stored()
    if cut := turn.attempt.cut:
        prompt = compaction.summary_prompt(driver.rule_context, cut)
        model = replace(resolved.summary_model, server_tools=())
        reply = await _call(driver, model, prompt, lambda _: None)
        driver.record([compaction.conclude(driver.rule_context, cut, reply)])
    else:
        await _reply(driver)


async def _reply(driver: "Driver") -> None:
    def relay(signal: Signal) -> None:
        # The call may linger for a moment after its attempt was given up.
        if isinstance(signal, Delta) and turn.attempt is attempt and driver.state.turn is turn:
            if signal.kind == "text":
                driver.streamed.append(signal.text)
            driver.show(signal, turn.id)

    turn = driver.rule_context.turn
    attempt = turn.attempt
    prompt = await _with_images(driver, prompts.next_prompt(driver.rule_context))
    reply = await _call(driver, driver.resolved.model, prompt, relay)
    if failure := attempts.failure_of(driver.rule_context, reply):
        # What was shown is what is kept, also when the worker died with its copy.
        shown = replace(reply, text="".join(driver.streamed))
        driver.record(attempts.recover(driver.rule_context, shown, failure))
        return
    calls = tuple(replace(call, id=f"call_{driver.world.token()}") for call in reply.calls)
    checks = tuple([await steps.check(driver, call) for call in calls])
    replied = attempts.accept(driver.rule_context, replace(reply, calls=calls), checks)
    driver.record([_typed(driver, reply, replied)])


async def _call(driver: "Driver", model: Model, prompt: Prompt, emit: Emit) -> Reply:
    keyed = await _with_key(driver, model)
    if isinstance(keyed, Failure):
        return Reply(failure=keyed)
    return await driver.crew.calls.ask(ModelWork(keyed, prompt), emit)


async def _with_key(driver: "Driver", model: Model) -> Model | Failure:
    resolved = driver.resolved
    if resolved.problem:
        return Failure("fatal", resolved.problem.code, resolved.problem.message)
    if not resolved.key_id or model.api_key != resolved.key_id:
        return model
    accepted = driver.rule_context.turn.input.accepted
    if shared := await driver.crew.calls.key(resolved.key_id):
        keyed = driver.crew.registry.resolve(driver.address.agent, accepted, shared).model
        return replace(keyed, server_tools=model.server_tools)
    message = (
        f"The key that came with this turn's model, {model.name}, went with the runtime that "
        "held it, since keys are never stored. Send the input again."
    )
    return Failure("fatal", "missing_key", message)


async def _with_images(driver: "Driver", prompt: Prompt) -> Prompt:
    pictured = (each for each in prompt.messages if not isinstance(each, AssistantMessage))
    names = [image.blob for message in pictured for image in message.images if image.blob]
    for name in names:
        if name not in driver.images:
            driver.images[name] = await driver.blob(name) or b""
    if lost := {name for name in names if not driver.images[name]}:
        prompt = prompts.without_images(prompt, lost)
    return replace(prompt, blobs={name: driver.images[name] for name in names})


def _typed(driver: "Driver", reply: Reply, replied: ModelReplied) -> ModelReplied:
    output_type = driver.resolved.agent.output_type
    if output_type is None or reply.calls or reply.finish in ("pause", "refusal"):
        return replied
    output, flaw = answers.check(output_type, attempts.whole_answer(driver.rule_context, reply))
    return replace(replied, output=output, flaw=flaw)
