"""The pool's rules, as events in and actions out."""

import pytest

from rayagent import ConfigError, Scaling
from rayagent.core.commands import Address
from rayagent.placement import policy
from rayagent.placement.policy import events as p
from rayagent.placement.policy import sizing
from rayagent.placement.policy.state import PoolState

A, B, C = (Address("shop", id) for id in "abc")


class Pool:
    def __init__(self, ready=0, elastic=False, **scaling):
        usual = {"spare_actors": 0} | ({} if elastic else {"sessions_per_actor": 1})
        self.state, self.now = PoolState(Scaling(**usual | scaling), "x", 0), 0
        for name in [f"old{number}" for number in range(ready)]:
            self(p.Discovered(name), p.Reported(name, "all", ()))

    def __call__(self, *events, after=0):
        self.now += after
        return [action for event in events for action in policy.handle(self.state, event, self.now)]

    def want(self, *addresses):
        return self(*map(p.Wanted, addresses), p.Tick())


def test_a_burst_starts_what_it_needs_up_to_the_limit_and_is_served_in_order():
    pool = Pool(max_actors=2)
    assert pool.want(A, B, C) == [p.Start("x1"), p.Start("x2")]
    assert [policy.is_provided_for(pool.state, each) for each in (A, B, C)] == [True, True, False]
    assert pool(p.Reported("x2", "all", ())) == [p.Grant(A, "x2")]
    assert pool(p.Reported("x2", "gone", (A,))) == [p.Grant(B, "x2")]


def test_a_session_has_one_place():
    pool = Pool(ready=2)
    assert pool.want(A) == pool.want(A) == [p.Grant(A, "old0")]


def test_an_idle_session_makes_way_before_an_actor_is_started():
    pool = Pool(ready=1)
    pool.want(A)
    pool(p.Reported("old0", "idle", (A,)))
    assert pool.want(B) == [p.Evict(A, "old0")]
    assert pool(p.Tick(), p.Reported("old0", "gone", (A,))) == [p.Grant(B, "old0")]


def test_a_refused_eviction_starts_an_actor():
    pool = Pool(ready=1)
    pool.want(A)
    pool(p.Reported("old0", "idle", (A,)))
    pool.want(B)
    assert pool(p.EvictionEnded()) == [p.Start("x1")]


def test_only_sessions_that_are_idle_stand_in_for_spare_actors():
    pool = Pool(ready=1, spare_actors=1)
    pool(p.Wanted(A, at_once=True))
    assert pool(p.Reported("old0", "idle", (A,))) == []
    assert pool(p.Reported("old0", "busy", (A,))) == [p.Start("x1")]


def test_places_go_to_tenants_in_turn_and_to_a_batch_last():
    pool = Pool(sessions_per_actor=10, max_actors=1, spare_actors=0)
    loud = [Address("shop", f"s{number}", "loud") for number in range(3)]
    row, quiet = Address("shop", "row"), Address("shop", "s", "quiet")
    for wanted in (p.Wanted(row, in_batch=True), *map(p.Wanted, [*loud, quiet])):
        pool(wanted)
    granted = [each.address for each in pool(p.Tick(), p.Reported("x1", "all", ()))[1:]]
    assert granted == [loud[0], quiet, *loud[1:], row]


def test_a_message_between_sessions_neither_waits_nor_jumps_the_queue():
    pool = Pool(ready=1, max_actors=1)
    assert pool(p.Wanted(A), p.Wanted(B, at_once=True)) == []
    assert (pool(p.Tick()), list(pool.state.queue)) == ([p.Grant(A, "old0")], [])


def test_an_actor_that_is_slow_to_start_survives_a_dip_in_demand():
    pool = Pool()
    pool.want(A)
    assert pool(p.Tick(), p.Unwanted(A), p.Tick(), after=30) == []
    assert pool(p.Tick(), after=20) == [p.Stop("x1", gently=False)]


def test_an_actor_that_never_starts_is_replaced_with_more_time():
    pool = Pool(spare_actors=1)
    pool(p.Tick())
    assert pool(p.Tick(), after=61) == [p.Stop("x1", gently=False), p.Start("x2")]
    assert pool(p.Tick(), after=100) == []
    assert pool(p.Tick(), after=21) == [p.Stop("x2", gently=False), p.Start("x3")]


def test_an_empty_actor_retires_and_one_with_a_session_stays():
    pool = Pool(ready=2)
    pool.want(A)
    assert pool(p.Tick(), after=16) == [p.Stop("old1", gently=True)]


@pytest.mark.parametrize("was_idle", [False, True])
def test_a_session_that_was_busy_in_two_crashes_gets_an_actor_to_itself(was_idle):
    pool = Pool(ready=4, sessions_per_actor=10)
    for name in ("old0", "old1"):
        pool.want(A)
        assert pool(p.Lost(name, "killed")) == [p.Stop(name, gently=False), p.Recover(A)]
        pool(*[p.WasIdle(A)] * was_idle)
    places = [grant.actor for grant in pool.want(B, A, C)]
    assert places == ["old2", "old2" if was_idle else "old3", "old2"]


def test_a_place_whose_report_was_lost_is_asked_about_again():
    pool = Pool(ready=1, sessions_per_actor=2)
    pool.want(A, B)
    assert pool(p.Reported("old0", "all", (B,))) == [p.Grant(A, "old0")]


def test_a_new_directory_learns_who_is_where_and_recovers_them_after_a_crash():
    pool = Pool(ready=1)
    pool(p.Wanted(A), p.Discovered("found"), p.Reported("found", "all", (B,)))
    assert pool.want(B) == [p.Grant(B, "found")]
    assert p.Recover(B) in pool(p.Lost("found", "killed"))


def test_a_new_directory_that_finds_too_many_actors_stops_none_that_it_has_not_heard():
    pool = Pool(max_actors=1)
    assert pool(p.Discovered("slow"), p.Discovered("quick"), p.Reported("quick", "all", (A,))) == []
    assert pool(p.Reported("slow", "all", (B, C))) == [p.Stop("quick", gently=True)]


def test_a_session_that_turns_up_while_it_is_queued_gets_no_second_place():
    pool = Pool(sessions_per_actor=2)
    pool.want(A)
    pool(p.Discovered("found"))
    assert pool(p.Reported("found", "all", (A, B))) == [p.Grant(A, "found")]


def test_a_stale_copy_of_a_session_neither_frees_nor_idles_its_place():
    pool = Pool(ready=2)
    pool.want(A)
    pool(*(p.Reported("old1", status, (A,)) for status in ("here", "idle")))
    assert not pool.state.idle
    pool(p.Reported("old1", "gone", (A,)))
    assert pool.want(A) == [p.Grant(A, "old0")]


def crash_twice(pool, address):
    for _ in range(2):
        [grant] = pool.want(address)
        pool(p.Lost(grant.actor, "killed"))


def test_nobody_joins_a_session_that_crashes_actors_until_it_has_slept():
    pool = Pool(ready=4, sessions_per_actor=10)
    crash_twice(pool, A)
    assert pool.want(A, B) == [p.Grant(A, "old2"), p.Grant(B, "old3")]
    pool(p.Reported("old2", "gone", (A,)))
    assert pool.want(C, A) == [p.Grant(C, "old2"), p.Grant(A, "old2")]


def test_a_crowd_with_one_session_that_crashes_actors_is_split_until_that_is_alone():
    pool, crowd = Pool(ready=1, elastic=True), [Address("shop", f"s{n}") for n in range(200)]
    pool.want(*crowd)
    beside_it, most_starting = [], 0
    for _ in range(4):
        lost = pool.state.bound[crowd[77]].name
        recovered = [e.address for e in pool(p.Lost(lost, "killed")) if isinstance(e, p.Recover)]
        pool.want(*recovered)
        starting = [each.name for each in pool.state.actors.values() if not each.ready]
        pool(*(p.Reported(name, "all", ()) for name in starting))
        assert not pool.state.queue
        most_starting = max(most_starting, len(starting))
        beside_it.append(len(pool.state.bound[crowd[77]].sessions) - 1)
    assert (beside_it, most_starting) == ([199, 24, 2, 0], 8)


def test_a_session_that_waits_for_an_actor_of_its_own_holds_up_and_evicts_nobody():
    pool = Pool(ready=3, sessions_per_actor=10)
    crash_twice(pool, A)
    pool.want(B)
    pool(p.Reported("old2", "idle", (B,)))
    assert pool.want(A, C) == [p.Grant(C, "old2"), p.Start("x1")]


@pytest.mark.parametrize("sessions_per_actor", [1, 10])
def test_in_a_full_pool_idle_sessions_make_way_for_one_that_must_be_alone(sessions_per_actor):
    pool = Pool(ready=1, max_actors=1, sessions_per_actor=sessions_per_actor)
    for actor in "xy":
        pool.state.count_crash(actor, (A,))
    pool.want(B)
    pool(p.Reported("old0", "idle", (B,)))
    assert pool.want(A) == [p.Evict(B, "old0")]


@pytest.mark.parametrize(("max_actors", "grows"), [(1, False), (2, True)])
def test_a_pool_in_which_sessions_take_turns_grows_up_to_its_limit(max_actors, grows):
    pool = Pool(ready=1, max_actors=max_actors)
    pool.want(A)
    pool(p.Reported("old0", "idle", (A,)), after=11)
    assert pool.want(B) == [p.Evict(A, "old0"), *[p.Start("x1")] * grows]


def test_a_slow_start_gives_later_actors_more_time():
    pool = Pool()
    pool.want(A)
    pool(p.Reported("x1", "all", ()), after=50)
    pool.want(B)
    assert pool(p.Tick(), after=140) == []


def test_a_joining_client_tries_again_where_actors_could_not_start():
    pool, error = Pool(), ConfigError("No such module.")
    pool(p.NeedsOne(True))
    assert pool(p.Lost("x1", error), p.Tick()) == [p.Stop("x1", gently=False)]
    assert (pool(p.NeedsOne(False)), pool.state.problem) == ([], error)
    assert pool(p.NeedsOne(True)) == [p.Start("x2")]


def test_actors_that_cannot_start_fail_the_queue_until_the_next_request():
    pool, error = Pool(), ConfigError("No such module.")
    pool.want(A)
    assert pool(p.Lost("x1", error), p.Tick()) == [p.Stop("x1", gently=False), p.Refuse(A, error)]
    assert pool.want(A) == [p.Start("x2")]


def test_actors_that_die_as_they_start_are_given_up_on():
    pool = Pool()
    pool.want(A)
    *_, refusal = pool(*(p.Lost(f"x{number}", "segfault") for number in range(1, 6)))
    assert "segfault" in refusal.error.message


def test_a_closed_pool_refuses_and_recovers_nothing():
    pool = Pool(ready=1, max_actors=1)
    pool.want(A, B)
    refusals = pool(p.Closed(), p.Wanted(C))
    assert [(each.address, each.error.code) for each in refusals] == [
        (B, "shutting_down"),
        (C, "shutting_down"),
    ]
    assert pool(p.Lost("old0", "killed")) == [p.Stop("old0", gently=False)]


# Elastic pools


def sessions(count):
    return [Address("shop", str(number)) for number in range(count)]


def test_a_session_takes_an_empty_actor_or_else_joins_the_newest_arrival():
    pool = Pool(ready=2, elastic=True)
    grants = pool.want(A, B, C, *sessions(1))
    assert [each.actor for each in grants] == ["old0", "old1", "old1", "old1"]


def test_a_crowd_spreads_over_all_actors():
    pool = Pool(ready=3, elastic=True)
    pool.want(*sessions(300))
    assert [len(each.sessions) for each in pool.state.actors.values()] == [100] * 3


def test_the_first_actor_starts_alone_and_the_spare_ones_after_it():
    pool = Pool(elastic=True, spare_actors=3)
    assert pool(p.Tick(), p.Tick()) == [p.Start("x1")]
    assert pool(p.Reported("x1", "all", ())) == [p.Start("x2"), p.Start("x3")]


def test_a_spare_actor_is_replaced_once_no_burst_has_followed():
    pool = Pool(ready=1, elastic=True, spare_actors=1)
    assert pool.want(A) == [p.Grant(A, "old0")]
    assert pool(p.Tick(), after=1) == [p.Start("x1")]


def test_after_a_burst_actors_start_only_as_far_as_there_is_headroom():
    pool = Pool(ready=1, elastic=True, spare_actors=1)
    pool.want(*sessions(9))
    assert pool(p.Tick(), p.Measured({"": 0.5}, headroom=0), after=5) == []
    assert pool(p.Measured({"": 0}, headroom=2), p.Tick()) == [p.Start("x1"), p.Start("x2")]


def test_a_session_that_shares_moves_to_an_empty_actor_between_turns():
    pool = Pool(ready=1, elastic=True)
    pool.want(A, B)
    pool(p.Measured({"": 0}, headroom=5), p.Reported("x1", "all", ()))
    assert pool(p.Measured({"": 0}, headroom=5)) == []
    assert pool(p.Reported("old0", "idle", (B,))) == [p.Evict(B, "old0")]
    pool(p.Reported("old0", "gone", (B,)), p.EvictionEnded())
    assert pool.want(B) == [p.Grant(B, "x1")]


@pytest.mark.parametrize(
    ("load", "gigabytes_used", "headroom"), [(0, 1, 12), (0.5, 1, 4), (0.8, 1, 0), (0, 7.5, 2)]
)
def test_headroom_is_what_cpu_and_memory_both_allow(load, gigabytes_used, headroom):
    assert sizing.headroom_of(load, 8, gigabytes_used * 2**30, 16 * 2**30) == headroom


def test_a_refusal_blames_the_cluster_while_the_limit_is_not_reached():
    pool = Pool(ready=1)
    pool.want(A, B)
    assert "ray status" in policy.why_no_place(pool.state).message


# Nodes


def on_nodes(*nodes, **scaling):
    """A pool with a ready actor on each of these. The directory is on `home`."""
    pool = Pool(**scaling)
    pool.state.home = "home"
    for number, node in enumerate(nodes):
        pool(p.Discovered(f"old{number}"))
        pool(p.Reported(f"old{number}", "all", (), node))
    return pool


def overload(pool, node="home"):
    """One busy moment is not enough."""
    assert pool(p.Measured({node: 1}), p.Measured({node: 1})) == []
    return pool(p.Measured({node: 1}))


def test_an_overloaded_node_asks_for_one_other_and_sessions_move_there():
    pool = on_nodes("home", sessions_per_actor=5)
    pool.want(A, B, C)
    pool(p.Reported("old0", "idle", (B, C)))
    assert overload(pool) == [p.Start("x1-optional", avoid=("home",))]
    assert pool(p.Measured({"home": 1}), after=100) == []  # The node may take minutes.

    pool(p.Reported("x1-optional", "all", (), "new"))
    assert pool(p.Measured({"home": 1})) == [p.Evict(B, "old0")]
    pool(p.Reported("old0", "gone", (B,)), p.EvictionEnded())
    assert pool.want(B) == [p.Grant(B, "x1-optional")]


def test_a_new_node_is_kept_until_a_busy_session_falls_idle_and_moves():
    pool = on_nodes("home", sessions_per_actor=2, spare_actors=1)
    pool.want(A, B)
    pool(p.Reported("x1", "all", (), "other"))
    assert overload(pool) == []
    assert pool(p.Measured({"home": 1}), after=100) == []
    assert pool(p.Reported("old0", "idle", (A, B))) == [p.Evict(A, "old0")]
    assert pool(p.EvictionEnded()) == [p.Evict(B, "old0")]  # The first was busy again.
    pool(p.Reported("old0", "gone", (B,)), p.EvictionEnded())
    assert pool(p.Reported("old0", "idle", (A,))) == []


def test_a_node_that_never_comes_holds_nobody_up_and_is_given_up_with_the_load():
    pool = on_nodes("home", sessions_per_actor=2)
    pool.want(A, B)
    overload(pool)
    assert pool.want(C) == [p.Start("x2")]
    pool(p.Reported("x2", "all", (), "home"), p.Measured({"home": 0}))
    assert pool(p.Tick(), after=16) == [p.Stop("x1-optional", gently=False)]


def test_a_lone_session_is_not_moved_for_its_own_load():
    pool = on_nodes("home")
    pool.want(A)
    assert overload(pool) == []


def test_at_the_limit_a_new_node_takes_over_an_actor_of_the_overloaded_one():
    pool = on_nodes("home", "home", max_actors=2, sessions_per_actor=2)
    pool.want(A, B, C)
    assert overload(pool) == [p.Start("x1-optional", avoid=("home",))]
    assert pool(p.Reported("x1-optional", "all", (), "new")) == [p.Stop("old1", gently=True)]
    assert pool(p.Stopped("old1")) == [p.Recover(C)]


def test_sessions_prefer_the_node_that_is_in_use_anyway():
    assert on_nodes("other", "home").want(A) == [p.Grant(A, "old1")]


def test_a_spare_actor_tries_once_to_leave_a_node_that_has_no_session():
    pool = on_nodes("other", spare_actors=1)
    assert pool(p.Tick(), after=14) == []
    assert pool(p.Tick(), after=2) == [p.Stop("old0", gently=True), p.Start("x1")]
    pool(p.Reported("x1", "all", (), "other"))
    assert pool(p.Tick(), after=100) == []


def test_a_draining_node_hands_over_before_its_sessions_wake_elsewhere():
    pool = on_nodes("other")
    pool.want(A)
    assert pool(p.Draining(frozenset({"other"}))) == [p.Stop("old0", gently=True)]
    assert pool.state.awake == [A]  # Or the lease would lapse while its write finishes.
    assert pool(p.Stopped("old0")) == [p.Recover(A)]
    assert not pool.state.crashes


def test_an_actor_that_starts_on_a_draining_node_gets_no_session():
    pool = on_nodes()
    pool(p.Draining(frozenset({"other"})))
    pool.want(A)
    assert pool(p.Reported("x1", "all", (), "other")) == [p.Stop("x1", gently=True), p.Start("x2")]


def test_an_overloaded_node_gets_no_new_actor_while_another_has_one():
    pool = on_nodes("home", "other", sessions_per_actor=2)
    pool.want(A, B, C, Address("shop", "d"))
    overload(pool)
    assert pool.want(Address("shop", "e")) == [p.Start("x2", avoid=("home",))]


def test_at_the_limit_an_actor_with_a_node_to_itself_is_not_exchanged():
    pool = on_nodes("home", max_actors=1, sessions_per_actor=2)
    pool.want(A, B)
    assert overload(pool) == []


def test_an_optional_actor_has_minutes_for_its_node_and_its_loss_fails_nobody():
    pool = on_nodes("home", sessions_per_actor=2)
    pool.want(A, B)
    overload(pool)
    assert pool(p.Measured({"home": 1}), p.Tick(), after=500) == []
    pool.want(C)
    assert pool(p.Lost("x1-optional", ConfigError("No."))) == [p.Stop("x1-optional", gently=False)]


@pytest.mark.parametrize(("node", "sessions"), [("home", ()), ("other", (A,))])
def test_a_spare_actor_stays_on_a_node_that_is_in_use(node, sessions):
    pool = on_nodes(*[node] * (1 + len(sessions)), spare_actors=1)
    pool.want(*sessions)
    assert pool(p.Tick(), after=100) == []
