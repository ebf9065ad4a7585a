"""Faults on the real thing: Ray Serve, a Ray of several nodes and MinIO, all on one machine.

    python -m tests.chaos --turns 2000 --faults 100 [--seed N] [--dense | --default-scaling]
    python -m tests.chaos --soak MINUTES [--dense | --default-scaling]

Both need `minio` on PATH. Network partitions also need root and `nft`, and `--only signals` leaves
them out. Only processes that the run itself started are ever signalled, and only its own private
network is partitioned.
"""
