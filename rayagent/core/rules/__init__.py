"""What must happen next, from the state alone. A rule returns milestones and changes nothing.

The driver enters in two places: `handling` for a caller's command, and `turns` for all that follows
by itself. `context` has what a rule may look at.
"""
