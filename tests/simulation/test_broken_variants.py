"""The checkers can fail: break the product on purpose, and some seed names the right promise."""

import asyncio
import math
from contextlib import suppress
from dataclasses import replace
from itertools import count

import pytest

from rayagent.batches.rows import Row
from rayagent.core import milestones as m
from rayagent.core import token_ids
from rayagent.core.fold import conversation
from rayagent.core.fold import turns as turn_fold
from rayagent.core.rules import (
    attempts,
    background,
    calls,
    claims,
    duplicate_writes,
    endings,
    files,
    forks,
    guards,
    handoffs,
    prompts,
    refusals,
    requests,
    rollouts,
    sub_agents,
    timers,
    turns,
)
from rayagent.errors import Unavailable
from rayagent.execution import lifespans, supervisor
from rayagent.execution.registry import AgentRegistry
from rayagent.fleet import upkeep
from rayagent.placement import keys, policy, router, session_actor
from rayagent.placement.nodes import NodeWatch
from rayagent.placement.policy import sizing
from rayagent.placement.policy import state as pool_state
from rayagent.placement.supervisors import Supervisors
from rayagent.rpc import client
from rayagent.session import committer
from rayagent.session.committer import Committer
from rayagent.session.driver import Driver
from rayagent.session.host import Host
from rayagent.session.jobs import claims as claim_jobs
from rayagent.session.jobs import guards as guard_jobs
from rayagent.session.jobs import models, scripts, steps
from rayagent.session.lease import Lease
from rayagent.storage import claims as stored_claims
from rayagent.storage.journal import Journal
from rayagent.tools import context as tool_context
from rayagent.tools.builtin.session_tools import SessionToolContext
from tests.simulation import sites
from tests.simulation.simulation import Simulation
from tests.simulation.store import Bucket
from tests.simulation.verdicts import Broken

VARIANTS = []


def breaks(promise, *features, from_seed=0):
    """For a defect that few seeds meet, `from_seed` saves the search for the first of them."""
    seeds = range(from_seed, from_seed + 200)
    return lambda each: VARIANTS.append(
        pytest.param(promise, features, seeds, each, id=each.__name__)
    )


async def do_nothing(*_):
    pass


@breaks(1)
def acknowledge_before_the_commit(patch):
    patch(Driver, "confirm", do_nothing)


@breaks(1)
def show_before_the_commit(patch):
    def add_and_show(self, *arguments, add=Committer.add):
        record = add(self, *arguments)
        self._feed.publish(self._batches[-1].held.pop())
        return record

    patch(Committer, "add", add_and_show)


@breaks(1)
def delete_without_erasing(patch):
    patch(Journal, "erase", do_nothing)


@breaks(2)
def launch_before_the_intent_is_stored(patch):
    patch(Driver, "stored", do_nothing)


@breaks(2)
def take_a_forgotten_ticket_for_unused(patch):
    patch(supervisor, "FORGOTTEN", supervisor.VOID)
    patch(sites, "FORGOTTEN", supervisor.VOID)


@breaks(3)
def put_without_the_condition(patch):
    async def overwrite(self, key, data):
        await self.put(key, data)
        return True

    patch(Bucket, "create", overwrite)


@breaks(3)
def remove_the_keys_of_a_deleted_session(patch):
    async def erase_and_remove(self, tombstone, known=None, erase=Journal.erase):
        await erase(self, tombstone, known)
        with suppress(Unavailable):
            await self._store.delete(self._key(tombstone - 1))

    patch(Journal, "erase", erase_and_remove)


@breaks(4)
def end_a_stopped_turn_with_its_calls_open(patch):
    def end_at_once(ctx, advance=turns.advance):
        turn = ctx.state.turn
        return [endings.end(ctx.state, turn)] if turn and turn.stopping else advance(ctx)

    patch(turns, "advance", end_at_once)


@breaks(5)
def store_no_markers(patch):
    patch(committer, "put_marker", do_nothing)


@breaks(5)
def sleep_without_a_marker_for_the_timer(patch):
    patch(Committer, "leave", lambda self, due, leave=Committer.leave: leave(self, due and None))


@breaks(6)
def never_sleep(patch):
    async def until_it_must_go(self, address, hosted, driver):
        while not driver.failure and hosted.grace is None:
            await driver.feed.stored_change.wait()

    patch(Host, "_until_idle_for_long", until_it_must_go)


@breaks(6)
def poll_the_store_while_idle(patch):
    async def hold_and_poll(self, needed, hold=Lease.hold):
        async def poll():
            while True:
                with suppress(Unavailable):
                    await self._store.keys("sessions/")
                await asyncio.sleep(1)

        await asyncio.gather(hold(self, needed), poll())

    patch(Lease, "hold", hold_and_poll)


@breaks(7)
def commit_each_piece_of_text(patch):
    def show_and_commit(self, *arguments, show=Driver.show):
        show(self, *arguments)
        self._committer.add(m.Acquired(self.state.owner), self.deps.now(), {})

    patch(Driver, "show", show_and_commit)


@breaks(7)
def store_the_conversation_again_with_each_turn(patch):
    def add_with_all_so_far(self, milestone, at, blobs, add=Committer.add):
        if isinstance(milestone, m.TurnStarted):
            milestone = replace(milestone, version=repr(self._state.messages))
        return add(self, milestone, at, blobs)

    patch(Committer, "add", add_with_all_so_far)


@breaks(7)
def keep_no_snapshots(patch):
    patch(Journal, "put_snapshot", do_nothing)


@breaks("workspace", "workspace", from_seed=84)
def edit_a_file_that_has_changed_since_it_was_read(patch):
    patch(SessionToolContext, "is_out_of_date", False)


@breaks("agents", "agents")
def keep_a_cancel_from_the_child(patch):
    patch(sub_agents, "_stop", lambda state, delegation: [])


@breaks("agents", "agents")
def delete_a_parent_alone(patch):
    def forget_the_children(state, command, delete=requests.delete):
        return [replace(each, children=()) for each in delete(state, command)]

    patch(requests, "delete", forget_the_children)


@breaks(2, "agents", from_seed=195)
def keep_unknown_writes_from_a_child(patch):
    def only_the_closed(state, for_a_child=duplicate_writes.for_a_child):
        return tuple(each for each in for_a_child(state) if each.status != "unknown")

    patch(duplicate_writes, "for_a_child", only_the_closed)


@breaks("timers", "timers")
def fire_a_timer_again(patch):
    def fire_twice(*arguments, fire=timers.fire):
        fired = fire(*arguments)
        return [*fired, *fired[1:]]

    patch(timers, "fire", fire_twice)


@breaks(2, "timers")
def let_a_timer_confirm_an_unknown_write(patch):
    def confirmed(state, write):
        return write.warned_after is not None and state.turn.input.number > write.warned_after

    patch(duplicate_writes, "_confirmed", confirmed)


@breaks("slow", "slow")
def lose_a_result_that_comes_between_turns(patch):
    def conclude_quietly(state, *arguments, conclude=background.conclude):
        return conclude(state, *arguments)[0 if state.turn else -1 :]

    patch(background, "conclude", conclude_quietly)


@breaks(2, "code")
def run_an_interrupted_script_afresh(patch):
    def forget_the_calls(self, *arguments, begin=scripts._Caller.__init__):
        begin(self, *arguments)
        if len(self._earlier) < 3:  # Or it might never end.
            self._earlier, self._made = [], len(self._earlier)

    patch(scripts._Caller, "__init__", forget_the_calls)


@breaks(2, "forks", from_seed=62)
def fork_without_the_unknown_writes(patch):
    def sure_of_all(*arguments, fork_snapshot=forks.fork_snapshot):
        return replace(fork_snapshot(*arguments), unknown_writes=())

    patch(forks, "fork_snapshot", sure_of_all)


@breaks("forks", "forks")
def write_while_regenerating(patch):
    patch(calls, "_objection", lambda ctx, call: "")


@breaks("typed", "typed")
def take_any_answer_for_typed(patch):
    patch(models, "_typed", lambda driver, reply, replied: replied)


@breaks("typed", "typed")
def forget_the_schema_on_a_retry(patch):
    patch(prompts, "enforces_schema", lambda ctx: not ctx.turn.step.retry)


@breaks(4, "refusals")
def send_a_refused_item_for_ever(patch):
    patch(refusals, "next_repair", lambda ctx, failure: None)


@breaks("refusals", "refusals")
def forget_a_repair_that_helped(patch):
    patch(conversation, "keep_repair", lambda state, repair, model: None)


@breaks("refusals", "refusals", from_seed=53)
def put_nothing_back(patch):
    patch(refusals, "_smaller", lambda ctx, repair: ())


@breaks("text calls", "text calls")
def run_a_repeated_step_again(patch):
    patch(calls, "_answer_repeat", lambda ctx: [])


@breaks("kills", "placement")
def take_a_quiet_actor_for_a_frozen_one(patch):
    patch(client, "SILENCE", 3)


@breaks("leaks", "placement")
def keep_every_supervisor(patch):
    patch(NodeWatch, "_retire_unused_supervisors", do_nothing)


@breaks("results", "placement")
def retire_a_supervisor_that_has_results(patch):
    patch(supervisor.WriteSupervisor, "is_idle", True)


@breaks("results", "placement")
def give_up_on_a_supervisor_without_asking(patch):
    async def rejoin(*_):
        return supervisor.FORGOTTEN

    patch(Supervisors, "rejoin", rejoin)


@breaks("drains", "placement")
def ignore_a_drain(patch):
    patch(sizing, "leave_draining_nodes", lambda pool: [])


@breaks("keys", "placement")
def keep_every_key(patch):
    patch(keys.DirectoryKeys, "_audit", do_nothing)
    patch(keys.ActorKeys, "release", lambda *_: None)


@breaks("leaks", "placement")
def keep_every_actor(patch):
    patch(sizing, "_KEEP_EMPTY", math.inf)


@breaks(5, "placement")
def starve_the_sessions_that_queue(patch):
    def grant_until_a_crash(state, now, grant=policy._grant):
        return [] if state.crashes else grant(state, now)

    patch(policy, "_grant", grant_until_a_crash)


@breaks("places", "placement")
def make_a_cancel_wait_for_a_place(patch):
    patch(router, "Control", ())


@breaks("places", "placement")
def share_an_actor_that_was_set_to_be_strict(patch):
    for module in (pool_state, session_actor):
        patch(module, "places_per_actor", lambda _: 10)


@breaks("claims", "claims")
def launch_without_winning_the_claim(patch):
    async def compete_and_go_on(*arguments, take=claim_jobs.take):
        await take(*arguments)
        return True

    patch(claim_jobs, "take", compete_and_go_on)


@breaks("claims", "claims")
def free_a_claim_whose_outcome_is_unknown(patch):
    patch(claims, "status_after", lambda _, outcome: "applied" if outcome == "ok" else "free")


@breaks("tenants", "tenants", "claims")
def share_claims_among_tenants(patch):
    patch(stored_claims, "tenant_prefix", lambda _: "")


@breaks("secrets", "secrets")
def store_what_a_tool_says_of_its_secret(patch):
    patch(tool_context, "redact", lambda text, *_: text)


@breaks("secrets", "secrets")
def run_a_call_whose_secrets_are_lost(patch):
    patch(steps, "is_held_for_secrets", lambda *_: False)


@breaks("guards", "guards")
def take_a_steer_in_unchecked(patch):
    patch(guards, "steer_to_check", lambda _: None)


@breaks("guards", "guards")
def store_a_reply_that_was_not_passed(patch):
    async def pass_it(session, reply):
        return reply

    patch(guard_jobs, "passed", pass_it)


@breaks("instructions", "instructions")
def store_unchanged_instructions(patch):
    patch(guards, "instructed", lambda ctx, text: m.Instructed(ctx.turn.id, text))


@breaks("lifespan", "lifespan")
def enter_the_lifespan_for_each_call(patch):
    patch(lifespans._Open, "is_usable", False)


@breaks("handoffs", "handoffs")
def forget_the_handoff_when_the_turn_ends(patch):
    def end_and_forget(state, ended, end=turn_fold.end):
        end(state, ended)
        state.active_agent = state.active_agent if state.turn else ""

    patch(turn_fold, "end", end_and_forget)


@breaks("handoffs", "handoffs")
def hand_off_without_a_limit(patch):
    patch(handoffs, "hand_off", lambda state, _, agent: m.HandedOff(state.turn.id, agent))


@breaks("fallbacks", "fallbacks")
def use_up_every_attempt_before_falling_back(patch):
    patch(attempts, "_is_failing", lambda *_: False)


@breaks("cost", "fallbacks")
def price_every_call_as_the_first_model(patch):
    def cost_of(self, model, usage, cost_of=AgentRegistry.cost_of):
        return cost_of(self, self.models[0], usage)

    patch(AgentRegistry, "cost_of", cost_of)


@breaks("files", "files")
def let_a_read_run_ahead_of_its_files(patch):
    patch(Driver, "blobs_stored", do_nothing)


@breaks("files", "files")
def drop_what_a_tool_wrote(patch):
    patch(files, "changed_by", lambda *_: ([], {}))


@breaks("shell", "files")
def forget_that_a_copy_shares_its_blob(patch):
    def unshared(state, given, change=files.change):
        milestones, blobs = change(state, given)
        return [replace(e, shared=False) if hasattr(e, "shared") else e for e in milestones], blobs

    patch(files, "change", unshared)


@breaks("shell", "files", "agents")
def give_a_child_files_without_their_blobs(patch):
    patch(Driver, "copy_blobs", do_nothing)


@breaks("batch", "batch")
def go_on_while_paused(patch):
    patch(rollouts, "pause", lambda ctx: turns._attempt(ctx))


@breaks("batch", "batch")
def store_no_score(patch):
    patch(rollouts, "score", lambda state, new: [])


@breaks("batch", "batch")
def take_every_prompt_to_extend_the_last(patch):
    def shortened(whole, last):
        return replace(whole, prompt=whole.prompt[len(last) // 8 :], shared=len(last) // 8)

    patch(token_ids, "shortened", shortened)


@breaks("history", "history", from_seed=52)
def keep_the_messages_after_an_edit(patch):
    def rewind_to_now(state, command, rewind=forks.rewind):
        return [replace(each, messages=tuple(state.messages)) for each in rewind(state, command)]

    patch(forks, "rewind", rewind_to_now)


@breaks("batch", "batch")
def give_a_resumed_row_a_new_session(patch):
    serials = count()
    patch(Row, "session_in", lambda self, batch, *_: f"{batch}-{next(serials)}")


@breaks("index")
def remove_the_marker_before_the_row_is_stored(patch):
    patch(Committer, "store_updates", do_nothing)
    patch(upkeep, "STORE_EVERY", 20)


@breaks("index")
def remove_merged_segments_before_their_successor_is_stored(patch):
    async def put_later(self, key, data, put=Bucket.put):
        if key.startswith("index/rows/") and not key.startswith("index/rows/000000000"):
            asyncio.get_running_loop().call_later(20, self.objects.update, {key: data})
        else:
            await put(self, key, data)

    patch(Bucket, "put", put_later)


@breaks("webhook")
def tell_nothing_of_what_a_lost_owner_did(patch):
    def only_of_own_commits(self, records, notify_of=Committer.notify_of):
        if asyncio.current_task().get_coro().__qualname__ == Committer.run.__qualname__:
            notify_of(self, records)

    patch(Committer, "notify_of", only_of_own_commits)


@pytest.mark.parametrize(("promise", "features", "seeds", "variant"), VARIANTS)
def test_the_simulation_catches(promise, features, seeds, variant, monkeypatch):
    variant(monkeypatch.setattr)
    for seed in seeds:
        try:
            Simulation(seed, features).run()
        except Broken as broken:
            # One defect can break several promises, and the first to show is not always its own.
            if broken.promise == promise:
                return
    pytest.fail(f"No seed saw promise {promise} broken.")
