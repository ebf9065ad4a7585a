"""What must hold of a deployment's actors, judged from the kills and the processes alone."""

from rayagent.placement.interfaces import DIRECTORY
from rayagent.rpc import SILENCE
from tests.simulation.verdicts import Broken, require


class Checker:
    def __init__(self, sim):
        self._sim, self._wrongly_killed = sim, []

    def witness_kill(self, killer, actor, by_a_peer):
        """A peer may kill an actor that is stalled or cut off, or that only looks so to it."""
        since = self._sim.now - 2 * SILENCE
        troubles = [*actor.stalls, *actor.partitions, *killer.partitions]
        silent_for = sum(end - start for start, end in troubles if end > since)
        is_in_use = by_a_peer if "-" not in actor.name else sessions_in(actor)
        if is_in_use and silent_for < SILENCE / 2:
            self._wrongly_killed.append(f"{actor.process.name} by {killer.process.name}")

    def check(self):
        require("kills", not self._wrongly_killed, "killed", *self._wrongly_killed)

    def loose_ends(self, deployment):
        """Once every session sleeps, the directory and the spare actors are all that stay."""
        scaling = self._sim.scaling
        spare = -(-scaling.spare_actors // scaling.sessions_per_actor)
        if len(left := deployment.session_actors) > spare:
            return Broken("leaks", f"still there: {[each.name for each in left]}")
        if left and DIRECTORY not in deployment.actors:
            return Broken("leaks", "the directory has left its actors behind")
        return None


def sessions_in(actor):
    host = getattr(actor.target, "_host", None)
    return host.residents if host else []
