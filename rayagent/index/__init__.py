"""The index: a row for each session, in the store, by which sessions are found without being read.

It is derived from the journals, and no promise rests on it. Each commit leaves its session's row in
memory (`pending.py`). Every few seconds all of a deployment's rows are stored as one segment
(`segments.py`). A session's marker is removed only once its last row is stored, so after a crash
the sweep wakes the session, and that makes the row again.

A row names the journal entry that it describes, and the latest wins. So segments can be written by
anyone and read in any order. `reader.py` keeps them in SQLite (`database.py`), `merging.py` keeps
them few, and `scan.py` makes the rows of a store that has none.
"""
