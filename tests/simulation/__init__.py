"""The real core, journal, driver, host, supervisor and sweep, on virtual time and under faults.

    python -m tests.simulation --seeds 50000             many seeds, with totals
    python -m tests.simulation --features agents code    with these on in every seed
    python -m tests.simulation --seed 7                  one seed's timeline

A feature joins in three places: what sets it off (`clients.Client`, `model` or `agent`), what it
leaves in the journal (`history`), and what must hold of it (`promises` or `features`).
"""
