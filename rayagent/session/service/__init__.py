"""The caller's side of a session: its commands, and the queries that never wake it."""
