"""Milestones, state and the rules of a turn. Pure: no I/O, clock, randomness or Ray.

Start with these, in this order:

- `commands`: what callers ask of a session.
- `milestones`: the facts that a journal stores.
- `state`, `fold/`: the state of a session, and how each milestone changes it.
- `rules/`: which milestones and jobs follow from a state or a command.
- `api/`: what callers see of all that.

The other modules hold the values that these share. `images`, `replies` and `results` are pickled
between actors of different releases during an upgrade, so their paths and class names must stay.
"""
