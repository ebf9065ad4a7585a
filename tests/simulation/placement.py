"""What must hold of a deployment's actors, judged from the kills and the processes alone."""

from rayagent.placement.interfaces import DIRECTORY
from rayagent.placement.supervisors import supervisor_on
from rayagent.rpc import SILENCE
from rayagent.session.scaling import places_per_actor
from tests.simulation.verdicts import Broken, require


class Checker:
    def __init__(self, sim):
        self._sim, self._wrongly_killed, self._results_lost = sim, [], []
        self._overfull = []

    def observe_admission(self, actor):
        if len(sessions := actor.target._host.sessions) > places_per_actor(self._sim.scaling):
            self._overfull.append(f"{actor.process.name} has {len(sessions)} sessions")

    def observe_kill(self, killer, actor, by_a_peer):
        """A peer may kill an actor that is stalled or cut off, or that only looks so to it."""
        since = self._sim.now - 2 * SILENCE
        troubles = [*actor.stalls, *actor.partitions, *killer.partitions]
        silent_for = sum(end - start for start, end in troubles if end > since)
        is_in_use = sessions_in(actor) if actor in actor.deployment.session_actors else by_a_peer
        if is_in_use and silent_for < SILENCE / 2:
            self._wrongly_killed.append(f"{actor.process.name} by {killer.process.name}")

    def observe_retirement(self, supervisor):
        """No call whose intent is stored may still be waiting for this supervisor's answer."""
        for story in self._sim.history.values():
            open_tickets = {}
            for fact in story.lives()[-1]:
                if fact.type == "CallStarted":
                    open_tickets[fact["call"]] = fact.get("ticket", "")
                elif fact.type in _ENDINGS and fact.get("outcome") != "background":
                    open_tickets.pop(fact["call"], None)
            self._results_lost += supervisor.issued.intersection(open_tickets.values())

    def observe_lost_write(self, asker, ticket):
        """A supervisor that lives, and can be reached, must give the result."""
        since = self._sim.now - SILENCE
        for each in asker.deployment.supervisors:
            is_cut_off = max(each.cut_until, asker.cut_until) > since and (
                each.partitions or asker.partitions
            )
            if ticket in each.target._supervisor._tickets and not is_cut_off:
                self._results_lost.append(ticket)

    def check(self):
        require("kills", not self._wrongly_killed, "killed", *self._wrongly_killed)
        require("results", not self._results_lost, "lost the result of", *self._results_lost)
        require("places", not self._overfull, "too full:", *self._overfull)
        asked = [each for client in self._sim.clients for each in client.log]
        refused = [e.verb for e in asked if getattr(e.error, "code", "") == "overloaded"]
        require("places", not _CONTROL.intersection(refused), "had no place for", *refused)

    def drained_nodes_are_left(self, deployment):
        """For a few seconds after the last fault. Only a supervisor with results may stay."""
        stayers = [each for node in sorted(deployment.draining) for each in deployment.on(node)]
        # The node of an actor that wedges while it starts is never known. It is replaced later.
        stuck = [e.name for e in stayers if e.name == DIRECTORY or hasattr(e.target, "_host")]
        require("drains", not stuck, "still on a node that is drained", *stuck)

    def loose_ends(self, deployment):
        """Once every session sleeps, the directory and the spare actors are all that stay."""
        scaling = self._sim.scaling
        spare = -(-scaling.spare_actors // scaling.sessions_per_actor)
        if len(left := deployment.session_actors) > spare:
            return Broken("leaks", f"still there: {[each.name for each in left]}")
        if left and DIRECTORY not in deployment.actors:
            return Broken("leaks", "the directory has left its actors behind")
        # A ticket that a dead actor left behind keeps its supervisor for an hour.
        done = [each for each in deployment.supervisors if each.target._supervisor.is_idle]
        in_use = {supervisor_on(each.node) for each in left}
        if unused := [each.name for each in done if each.name not in in_use]:
            return Broken("leaks", f"not retired: {unused}")
        if held := keys_held(deployment):
            return Broken("keys", f"still held: {held}")
        return None


_CONTROL = {"approval", "result", "settlement", "cancel", "cancel_call", "cancel_timer", "delete"}
_ENDINGS = ("CallEnded", "CallInterrupted", "BackgroundEnded", "CallDeferred")


def keys_held(deployment):
    tables = [each.target.keys.table for each in deployment.session_actors]
    tables += [
        site.hosting._keys
        for site in deployment.sim.sites
        if site.cluster is deployment and site.is_up
    ]
    if DIRECTORY in deployment.actors:
        tables.append(deployment.actors[DIRECTORY].target._keys.table)
    return [table for table in tables if table]


def sessions_in(actor):
    host = getattr(actor.target, "_host", None)
    return list(host.sessions) if host else []
